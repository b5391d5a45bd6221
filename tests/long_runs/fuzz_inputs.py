"""Gives mutated inputs to every reader. Each must end in a success or an `anyshape.Error`.

    python -m tests.long_runs.fuzz_inputs --count 100000 --jobs 4
    python -m tests.long_runs.fuzz_inputs --kind mlir --first 1234 --count 1 -v

An input is made from its number alone. The status is 1 if any ends in another exception, kills its
process, takes too long or takes too much memory. Ctrl-C ends the run with the counts so far.
"""

import argparse
import ast
import gc
import io
import os
import random
import re
import resource
import signal
import sys
import traceback
import warnings
import zlib
from collections import Counter
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import onnx
import xxhash
from tests.helpers.checkpoint_mutations import mutated_folder
from tests.helpers.metamorphic import rewrite_equivalently
from tests.helpers.mutations import DTYPES, mutate_model, mutated_bytes, mutated_text, retyped_mlir
from tests.helpers.node_cases import CRASH, PASS, WRONG, make_symbolic, plain_cases, run_case
from tests.helpers.support import EXAMPLES, ROOT
from tests.helpers.upstream import linalg_text
from tests.long_runs.node_tests import outcomes

import anyshape
from anyshape import llm, pipeline
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.driver import building
from anyshape.driver.options import Options
from anyshape.frontend.python import specs
from anyshape.frontend.sources import read_source
from anyshape.runtime import model_file
from anyshape.runtime.artifact import leaves
from anyshape.tools.arguments import given_arrays
from anyshape.tools.made_up import complete_feeds
from anyshape.transforms.base import relax_functions
from anyshape.transforms.infer_shapes import InferShapes

REFUSED, READ, COMPILED, RAN = ENDS = ("refused", "read", "compiled", "ran")
COMPILED_SHARE = 0.02
"""Of the programs that are read, at a depth of 1. A compile takes as long as many readings."""
SECONDS = 20
"""Of CPU time for one input."""
MEMORY = 3 << 30
MOST_ELEMENTS = 10**5
"""In the inputs of a model that is run."""

DIMS = [
    "n * m + 2 * (k - 1)",
    "(h + 2 * 3 - 7) floordiv 2 + 1",
    "min(n, max(m - 4, 0)) mod 8",
    'broadcast(n, "past length", ?2) * -H[3]',
    "(a + b + 1) * (a - b) * (c + 2) floordiv (a + b + 1)",
]
TYPES = ["f32[n, 2 * m]", "i64[]", "bool[*]", "bf16[?, n // 2, (n + 1) % 4]", "uint8[min(a, b), 3]"]
CONDITIONS = ["n <= 512 and n % 8 == 0", "a * 2 > b + 1 and a broadcasts c", "0 < n // 4"]


class TimeIsUp(BaseException):
    pass


class Trial:
    """One input, and how far it got."""

    def __init__(self, kind, number, folder, depth):
        self.number, self.folder, self.depth = number, folder, depth
        self.rng, self.end, self.shown = random.Random(f"{kind} {number}"), REFUSED, ""

    def pick(self, seeds):
        """A new seed file changes only those inputs that it wins."""
        salt = self.rng.getrandbits(64)
        return seeds[min(seeds, key=lambda name: xxhash.xxh3_64_intdigest(name.encode(), salt))]

    def text(self, seeds):
        self.shown = mutated_text(self.rng, self.rng.choice(seeds), self.rng.choice(seeds))
        return self.shown

    def file(self, suffix, data):
        path = self.folder / f"{self.number}{suffix}"
        path.write_bytes(data)
        return path

    def take_through(self, source, is_checked=True):
        """A program that `is_checked` cannot reach outside its tensors, so it may be run."""
        with pipeline.limited_nesting():
            verify(module := read_source(source))
            InferShapes().apply(None, module)
        self.end = READ
        if self.rng.random() > COMPILED_SHARE * self.depth:
            return
        public = [op for op in relax_functions(module) if op.sym_visibility != relax.PRIVATE]
        if len(public) > 1:
            for function in public:
                function.sym_visibility = relax.PRIVATE
            self.rng.choice(public).sym_visibility = None
        if not is_checked:
            building.build(module, Options("cpu"), lambda step: None)
            self.end = COMPILED
            return
        model = anyshape.compile(module, threads=1, cache=False)
        self.end = COMPILED
        sizes = [port.shape or () for port in leaves(model.inputs)]
        if all(_count(shape) <= MOST_ELEMENTS for shape in sizes):
            feeds = complete_feeds(model.inputs, {}, {})
            # A program is free to loop for ever, as long as it can be stopped.
            signal.setitimer(signal.ITIMER_PROF, 0.5)
            with suppress(TimeIsUp):
                model.run(None, feeds)
            self.end = RAN


def _count(shape):
    numbers = (int(n) for size in shape for n in re.findall(r"\d+", str(size)))
    return np.prod([max(float(n), 1) for n in numbers])


@cache
def mlir_seeds():
    """Every part of the FileCheck tests and the examples, and the examples at each level."""
    seeds = {}
    for path in sorted([*EXAMPLES.glob("*.mlir"), *(ROOT / "tests").rglob("*.mlir")]):
        for number, part in enumerate(path.read_text(encoding="utf-8").split("// -----")):
            seeds[f"{path.relative_to(ROOT)} {number}"] = re.sub(r"(?m)^\s*//.*\n", "", part)
    for name in ("tile", "collatz"):
        for level in ("te", "shape_heap", "memory", "kernel"):
            seeds[f"{name} {level}"] = str(anyshape.lower(EXAMPLES / f"{name}.mlir", stop_at=level))
    return seeds


@cache
def valid_mlir_seeds():
    return {name: text for name, text in mlir_seeds().items() if "invalid" not in name}


@cache
def upstream_seeds():
    """The upstream MLIR in the reader's tests, and the examples as `-t linalg` writes them."""
    seeds = {name: text for name, text in mlir_seeds().items() if "func.func" in text}
    for path in sorted((ROOT / "tests" / "frontend" / "upstream").glob("*.py")):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for node in (node for node in nodes if isinstance(node, ast.Constant)):
            if re.search(r"(?s)func\.func.*return.*}\s*$", str(node.value)):
                seeds[f"{path.name} {node.lineno}"] = node.value
    for name in ("tile", "collatz"):
        seeds[name] = linalg_text(EXAMPLES / f"{name}.mlir")
    return {name: text for name, text in seeds.items() if len(text) < 4000}


@cache
def cases_by_op():
    """ONNX's small node tests. An op with many is not to be tried more often."""
    cases = {}
    for case in plain_cases().values():
        if len(case.model) < 3000 and case.is_passable:
            cases.setdefault(case.subject, []).append(case)
    return cases


@cache
def onnx_seeds():
    """Models and their inputs."""
    seeds = {
        op: [(case.model, case.data_sets[0][0]) for case in cases]
        for op, cases in cases_by_op().items()
    }
    for path in sorted((ROOT / "tests").rglob("*.onnxtxt")):
        if path.stat().st_size < 3000:
            model = onnx.parser.parse_model(path.read_text(encoding="utf-8"))
            seeds[path.name] = [(model.SerializeToString(), [])]
    return seeds


@cache
def tile_model():
    return anyshape.compile(EXAMPLES / "tile.mlir", threads=1, cache=False)


@cache
def saved_model():
    with TemporaryDirectory() as folder:
        tile_model().save(path := Path(folder, "tile.anyshape"))
        return path.read_bytes()


def _onnx_model(trial):
    """Some inputs become constants, and at times the others' sizes become symbols."""
    rng = trial.rng
    data, arrays = rng.choice(trial.pick(onnx_seeds()))
    model, share = onnx.load_from_string(data), rng.choice([0, 0.5, 0.9])
    for item, array in list(zip(model.graph.input, arrays, strict=False)):
        if array.size <= 64 and rng.random() < (share if array.ndim < 2 else share / 3):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, item.name))
            model.graph.input.remove(item)
    # With a symbol for each size, Attention takes seconds.
    if rng.random() < 0.25 and "attention" not in model.graph.name:
        make_symbolic(model)
    return model


def dims(trial):
    if (dim := dim_from_text(trial.text(DIMS))) is not None:
        assert dim_from_text(str(dim)) == dim
        trial.end = READ


def spec(trial):
    readers = (
        (specs.parse_type, TYPES),
        (specs.parse_dim, DIMS),
        (specs.parse_conditions, CONDITIONS),
    )
    read, seeds = trial.rng.choice(readers)
    read(trial.text(seeds))
    trial.end = READ


def mlir(trial):
    seeds = mlir_seeds() if trial.rng.random() < 0.3 else valid_mlir_seeds()
    _take_mlir(trial, mutated_text(trial.rng, trial.pick(seeds), trial.pick(mlir_seeds())))


def mlir_types(trial):
    _take_mlir(trial, retyped_mlir(trial.rng, trial.pick(valid_mlir_seeds())))


def upstream(trial):
    text, donor = (trial.pick(upstream_seeds()) for _ in range(2))
    is_retyped = trial.rng.random() < 0.15
    text = retyped_mlir(trial.rng, text) if is_retyped else mutated_text(trial.rng, text, donor)
    _take_mlir(trial, text)


def _take_mlir(trial, text):
    trial.shown = text
    is_checked = not re.search(r"in_bounds|lowered|arena|shape_heap|memory\.|kernel\.|cuda", text)
    trial.take_through(trial.file(".mlir", text.encode()), is_checked)


def onnx_structure(trial):
    mutate_model(trial.rng, model := _onnx_model(trial))
    trial.shown = model
    trial.take_through(model)


def onnx_metamorphic(trial):
    """The model is still valid, so a wrong result or an `InputError` is a fault too."""
    case = trial.rng.choice(trial.pick(cases_by_op()))
    (arrays, expected), model = case.data_sets[0], onnx.load_from_string(case.model)
    arrays, trial.shown = rewrite_equivalently(trial.rng, model, arrays), model
    changed = replace(case, model=model.SerializeToString(), data_sets=[(arrays, expected)])
    verdict, reason = run_case(changed, "shipped")
    assert verdict not in (WRONG, CRASH), f"{case.name}: {reason}"
    trial.end = RAN if verdict == PASS else REFUSED


def onnx_bytes(trial):
    trial.shown = mutated_bytes(trial.rng, _onnx_model(trial).SerializeToString())
    trial.take_through(trial.file(".onnx", trial.shown))


def onnx_text(trial):
    text, donor = (onnx.printer.to_text(_onnx_model(trial)) for _ in range(2))
    trial.shown = mutated_text(trial.rng, text, donor)
    trial.take_through(trial.file(".onnxtxt", trial.shown.encode()))


def artifact(trial):
    """A file with a right checksum is trusted to hold sound code, so such a one is only decoded."""
    data, prefix = saved_model(), model_file._PREFIX
    if trial.rng.random() < 0.5:
        changed = mutated_bytes(trial.rng, data, trial.rng.choice([prefix.size, None]))
        anyshape.load(trial.file(".anyshape", changed), threads=1)
        assert changed == data, "a damaged file was loaded"
    else:
        magic, format, _, length, _ = prefix.unpack_from(data)
        description = trial.text([data[prefix.size :][:length].decode()]).encode()
        body = description + data[prefix.size + length :]
        head = prefix.pack(magic, format, prefix.size + len(body), len(description), b"")[:-16]
        model_file.read(
            trial.file(".anyshape", head + xxhash.xxh3_128(head + body).digest() + body)
        )
    trial.end = READ


def npy(trial):
    rng, file = trial.rng, io.BytesIO()
    dtype = rng.choice(["<f4", ">f4"] * 8 + [*DTYPES, "U2", "c8", "M8[s]", "f4,f4", "V4"])
    shape = [rng.randrange(4) for _ in range(rng.choice([0, 1, 2, 2, 2, 2, 3]))]
    np.save(file, np.zeros(shape, dtype, rng.choice("CF")))
    start, rest = file.getvalue()[:8], file.getvalue()[10:]
    header, _, elements = rest.partition(b"\n")
    if rng.random() < 0.7:
        header = mutated_text(rng, header.decode(), header.decode()).encode()[:9999]
    data = start + (len(header) + 1).to_bytes(2, "little") + header + b"\n" + elements
    trial.shown = mutated_bytes(rng, data) if rng.random() < 0.3 else data
    arrays = given_arrays(argparse.Namespace(input=[f"x={trial.file('.npy', trial.shown)}"]))
    trial.end = READ
    tile_model().run(None, complete_feeds(tile_model().inputs, arrays, {}))
    trial.end = RAN


def checkpoint(trial):
    """A compile takes as long as a thousand readings, so most stop short of it or of the trace."""
    files, name = mutated_folder(trial.rng)
    trial.shown = f"{name}: {files.get(name)!r}"
    draw = trial.rng.random() / (COMPILED_SHARE * trial.depth)
    is_compiled, is_traced = draw < 0.5, draw < 10 and name.startswith(("config", "model"))

    def trace_only(program, **_):
        return program.make().trace if is_traced else None

    with TemporaryDirectory(dir=trial.folder) as folder:
        for each, data in files.items():
            Path(folder, each).write_bytes(data)
        with mock.patch("anyshape.compile", anyshape.compile if is_compiled else trace_only):
            model = llm.load(Path(folder), threads=1)
        trial.end = COMPILED if is_compiled else READ
        # A reply checks its prompt at once, and computes only when it is read.
        replies = [model.generate("ab é", 2), model.chat([{"role": "user", "content": "a b"}], 2)]
        model.tokenizer.decode([0, 70, 200, 259, 263])
        if is_compiled:
            assert all(isinstance(piece, str) for reply in replies for piece in reply)
            trial.end = RAN


KINDS = {
    "dims": (dims, 20),
    "spec": (spec, 20),
    "mlir": (mlir, 30),
    "mlir-types": (mlir_types, 5),
    "upstream": (upstream, 25),
    "onnx-structure": (onnx_structure, 40),
    "onnx-metamorphic": (onnx_metamorphic, 1),
    "onnx-bytes": (onnx_bytes, 20),
    "onnx-text": (onnx_text, 20),
    "artifact": (artifact, 10),
    "npy": (npy, 10),
    "checkpoint": (checkpoint, 20),
}
"""Each with its share of a run."""


def _time_is_up(*_):
    raise TimeIsUp


@cache
def _confine():
    """Once in each worker."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, used + MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, _time_is_up)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    gc.set_threshold(50_000)
    os.environ["ANYSHAPE_CACHE"] = "off"
    warnings.simplefilter("ignore")


def attempt(kind, number, folder, depth, seconds):
    """One of `ENDS` and nothing, or `CRASH` and the input with its traceback."""
    _confine()
    trial = Trial(kind, number, folder, depth)
    # The handler does not stop native code that never returns. This signal kills it.
    signal.setitimer(signal.ITIMER_VIRTUAL, 3 * seconds)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with suppress(anyshape.Error), redirect_stderr(io.StringIO()):
            KINDS[kind][0](trial)
    except (Exception, TimeIsUp):
        shown = trial.shown
        if isinstance(shown, onnx.ModelProto):
            with suppress(UnicodeDecodeError):
                shown = onnx.printer.to_text(shown)
        return CRASH, f"{str(shown)[:5000]}\n{traceback.format_exc(-12)}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        for path in folder.glob(f"{number}.*"):
            path.unlink()
    return trial.end, ""


def fuzz(count, kinds=tuple(KINDS), first=0, jobs=1, depth=1.0, seconds=SECONDS):
    """Yields each input's kind and number, and what `attempt` gives for it."""
    weighted = [kind for kind in kinds for _ in range(KINDS[kind][1])]
    numbers = range(first, first + count)
    tasks = [
        (weighted[zlib.crc32(str(number).encode()) % len(weighted)], number) for number in numbers
    ]
    # Ahead of the fork, so that a new worker has them.
    valid_mlir_seeds(), upstream_seeds(), onnx_seeds(), saved_model()
    import_module("anyshape.frontend.onnx")
    with TemporaryDirectory() as folder:
        yield from outcomes(lambda *task: attempt(*task, Path(folder), depth, seconds), tasks, jobs)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=100_000, help="how many inputs")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this kind")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--depth", type=float, default=1.0, help="at 50, every program is compiled")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="of CPU time for one input")
    parser.add_argument("-v", "--verbose", action="store_true", help="print inputs and tracebacks")
    args = parser.parse_args(arguments)
    kinds, counts = args.kind or tuple(KINDS), Counter()
    ends = fuzz(args.count, kinds, args.first, args.jobs, args.depth, args.seconds)
    with suppress(KeyboardInterrupt):
        for (kind, number), (end, reason) in ends:
            counts[kind, end] += 1
            if end == CRASH:
                shown = f"\n{reason}" if args.verbose else reason.strip().splitlines()[-1][:200]
                print(f"fault: --kind {kind} --first {number} --count 1: {shown}", flush=True)
    print(f"{'':15}", *(f"{end:>9}" for end in (*ENDS, "faults")))
    for kind in kinds:
        print(f"{kind:15}", *(f"{counts[kind, end]:9,}" for end in (*ENDS, CRASH)))
    return int(any(end == CRASH for _, end in counts))


if __name__ == "__main__":
    sys.exit(main())
