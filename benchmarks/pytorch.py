"""Times the back end of torch.compile beside Inductor, and an ExportedProgram beside ONNX.

    python benchmarks/pytorch.py
    python benchmarks/pytorch.py --only minilm --threads 1 --without inductor inductor-frozen

It needs torch and transformers, and Inductor needs a C++ compiler. Each side has a process of its
own with empty caches. Its first call is timed there, with the first count of threads. The sides are
then timed in interleaved rounds. torch.compile sees fixed shapes, unless `--dynamic` is given.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from models import Feeds, encoder_feeds, image_feeds, model_path

from anyshape.tools.timing import Method

FEEDS = {"minilm": partial(encoder_feeds, 2, 128), "resnet50": partial(image_feeds, 2, 224, 224)}
SIDES = {
    "backend": {"backend": "anyshape"},
    "frozen": {"backend": "anyshape", "options": {"freezing": True}},
    "inductor": {},
    "inductor-frozen": {},
    "exported": None,
    "onnx": None,
}
"""With the arguments of `torch.compile`, for those that use it."""
GOALS = [
    ("backend", "inductor", 1.0),
    ("frozen", "inductor", 1.2),
    ("frozen", "inductor-frozen", None),
    ("exported", "onnx", 0.95),
]
FIRST_CALL_GOAL = 2.0
_TOLERANCE = 1e-3
_STOP = 0


def module_of(name: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if name == "minilm":
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        return transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False)
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def _starter(
    name: str, side: str, feeds: Feeds, dynamic: bool
) -> Callable[[int], Callable[[], Any]]:
    """Loads what a side needs. What it gives makes the side's call for a count of threads."""
    import anyshape

    if side == "onnx":
        path = model_path(name)
        return lambda threads: partial(anyshape.compile(path, threads=threads).run, None, feeds)
    import torch

    torch.set_grad_enabled(False)
    module, tensors = module_of(name), {key: torch.from_numpy(x) for key, x in feeds.items()}
    varying = {key: [0, 1] if x.ndim == 2 else [0, 2, 3] for key, x in feeds.items()}
    if side == "exported":
        shapes = {
            key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for key, axes in varying.items()
        }
        program = torch.export.export(module, (), tensors, dynamic_shapes=shapes)
        return lambda threads: partial(anyshape.compile(program, threads=threads).run, None, feeds)
    for key, axes in varying.items() if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(tensors[key], axes)

    def start(threads: int) -> Callable[[], Any]:
        torch.set_num_threads(threads)
        return partial(torch.compile(module, **SIDES[side]), **tensors)

    return start


def _serve(pipe: Connection, name: str, side: str, dynamic: bool, folder: str) -> None:
    """Answers a count of threads with a first call's time and result, and None with a call."""
    os.environ |= {"ANYSHAPE_CACHE": folder, "TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}
    # Inductor's freezing must be on before Dynamo traces.
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(side == "inductor-frozen"))
    start, call = _starter(name, side, FEEDS[name](), dynamic), None
    for threads in iter(pipe.recv, _STOP):
        if threads is None:
            call()
            pipe.send(None)
            continue
        began = time.perf_counter()
        result = (call := start(threads))()
        pipe.send((time.perf_counter() - began, np.asarray(result[0])))


def _ask(pipe: Connection, threads: int | None = None) -> Any:
    pipe.send(threads)
    return pipe.recv()


def _line(
    work: str, threads: int, pair: Sequence[str], seconds: dict[str, float], goal: float | None
) -> str:
    ours, theirs = (seconds[side] for side in pair)
    unit, factor = ("s", 1) if "first" in work else ("ms", 1e3)
    times = (f"{side} {seconds[side] * factor:.1f} {unit}" for side in pair)
    verdict = "" if goal is None else "met" if theirs / ours >= goal else "missed"
    cells = work, threads, *times, f"{theirs / ours:.2f}", goal or "", verdict
    return f"| {' | '.join(map(str, cells))} |"


def measure(name: str, sides: Sequence[str], options: argparse.Namespace, folder: str) -> None:
    context, pipes = multiprocessing.get_context("spawn"), dict[str, Connection]()
    processes = []
    try:
        for threads in options.threads:
            is_cold, firsts = not pipes, {}
            for side in sides:
                if is_cold:
                    pipes[side], other_end = context.Pipe()
                    arguments = other_end, name, side, options.dynamic, tempfile.mkdtemp(dir=folder)
                    processes.append(context.Process(target=_serve, args=arguments))
                    processes[-1].start()
                    other_end.close()
                firsts[side] = _ask(pipes[side], threads)
            reference = firsts[sides[-1]][1]
            for side, (_, result) in firsts.items():
                if not np.abs(result - reference).max() <= _TOLERANCE * np.abs(reference).max():
                    raise RuntimeError(f"{side} and {sides[-1]} disagree on {name}")
            method = Method(rounds=options.rounds, round_seconds=0.3)
            medians = method.medians([partial(_ask, pipe) for pipe in pipes.values()])
            seconds = dict(zip(sides, medians, strict=True))
            for *pair, goal in (row for row in GOALS if {*row[:2]} <= {*sides}):
                print(_line(name, threads, pair, seconds, goal), flush=True)
                if is_cold:
                    cold = {side: firsts[side][0] for side in pair}
                    goal = FIRST_CALL_GOAL if "inductor" in pair else None
                    print(_line(f"{name}, first call", threads, pair, cold, goal), flush=True)
    finally:
        for pipe in pipes.values():
            with suppress(OSError):
                pipe.send(_STOP)
        for process in processes:
            process.join()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=list(FEEDS), choices=FEEDS)
    parser.add_argument("--without", nargs="+", default=[], choices=SIDES)
    parser.add_argument("--threads", nargs="+", type=int, default=[2, 1])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dynamic", action="store_true", help="compile for any batch and size")
    options = parser.parse_args()
    print("| Work | Threads | anyshape | Baseline | Ratio | Goal | |\n" + "|---" * 7 + "|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, [side for side in SIDES if side not in options.without], options, folder)


if __name__ == "__main__":
    main()
