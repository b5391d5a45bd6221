"""Models that this machine compiles, and that the emulated one loads and runs."""

import random
import shutil
import subprocess
from collections import defaultdict

import models
import numpy as np
import onnx
import pytest
from tests.helpers import ported_programs as programs
from tests.helpers.deploy_support import WEIGHTS, write_dense
from tests.helpers.differential import assert_agrees, whole_numbers
from tests.helpers.node_cases import REFUSED, compare, make_symbolic, plain_cases, run_case
from tests.helpers.onnx_models import feeds_for, noise, reference
from tests.helpers.support import EXAMPLES, ROOT, compile_text

import anyshape
from anyshape.tools import cli

PARTS = 4


def cases_by_op():
    """Gives each op's tests, in a seeded order."""
    found = defaultdict(list)
    for name, case in plain_cases().items():
        if case.is_passable and "_expanded" not in name:
            found[case.subject].append(case)
    return {op: random.Random(op).sample(found[op], len(found[op])) for op in sorted(found)}


def job_of(case, options):
    model = onnx.load_from_string(case.model)
    make_symbolic(model)
    names = [item.name for item in model.graph.input]
    calls = [dict(zip(names, inputs, strict=True)) for inputs, _ in case.data_sets]
    return anyshape.compile(model, **options), {"threads": 1}, calls


@pytest.mark.parametrize("part", range(PARTS))
def test_one_node_test_of_each_op(machine, part, tmp_path):
    jobs = {}
    for cases in list(cases_by_op().values())[part::PARTS]:
        for case in cases:
            try:
                jobs[case.name] = job_of(case, machine.baselines[0])
                break
            except anyshape.CompileError:
                assert run_case(case, "symbolic")[0] == REFUSED, f"{case.name} compiles for here"
    wrong = {}
    for name, results in machine.call(tmp_path, jobs).items():
        case = plain_cases()[name]
        try:
            assert not isinstance(results, str), results
            for got, (_, wanted) in zip(results, case.data_sets, strict=True):
                compare(got, wanted, case)
        except AssertionError as error:
            wrong[name] = str(error)
    print(f"{len(jobs) - len(wrong)} of {len(jobs)} ops are right")
    assert (wrong, len(jobs) >= 40) == ({}, True)


ROWS = [{"n": n} for n in (0, 1, 3, 70)]
PROGRAMS = {
    # The model, its sizes, the tolerance, and the options of its compile.
    "f32": (programs.product(), ROWS, 1e-5, {}),
    "f16": (programs.half_product(), ROWS, 1e-5, {}),
    "bytes": (programs.byte_product(), ROWS, 0, {}),
    "byte-convolution": (programs.byte_convolution(), [{"h": 7, "w_": 10}], 0, {}),
    "4-bit": (programs.four_bit_product(1), ROWS, 1e-5, {}),
    "4-bit-by-bytes": (programs.four_bit_product(4), ROWS, 0.03, {}),
    "quantize-int8": (programs.product(), ROWS, 0.08, {"quantize": "int8"}),
    "quantize-int4": (programs.product(), ROWS, 0.55, {"quantize": "int4"}),
    "convolutions": (programs.convolutions(), [{"h": 18, "w_": 21}, {"h": 1, "w_": 2}], 1e-4, {}),
    "encoder": (programs.encoder(), [{"b": 1, "s": 1}, *[{"b": 3, "s": 130}] * 3], 1e-4, {}),
}


@pytest.mark.parametrize("baseline", [0, 1])
def test_packed_weights_and_a_threaded_encoder(machine, baseline, tmp_path):
    jobs = {}
    for name, (model, sizes, _, options) in PROGRAMS.items():
        compiled = anyshape.compile(model, **options, **machine.baselines[baseline])
        jobs[name] = compiled, {"threads": 4}, [feeds_for(model, each, noise) for each in sizes]
    for name, results in machine.call(tmp_path, jobs).items():
        assert not isinstance(results, str), results
        model, _, tolerance, options = PROGRAMS[name]
        for feeds, (got,) in zip(jobs[name][2], results, strict=True):
            assert_agrees(got, reference(model).run(None, feeds)[0], tolerance, name)
        if options.get("quantize") == "int4":
            # Its rounding is the same everywhere, which allows for a far closer look.
            assert_agrees(got, anyshape.compile(model, **options).run(None, feeds)[0], 1e-4, name)


def test_state_externs_errors_and_pinned_files(machine, tmp_path):
    options, x, rows = machine.baselines[0], whole_numbers(3000, 24), whole_numbers(2, 5, 8)
    stateful = anyshape.compile(programs.with_state(), **options)
    with_extern = compile_text(programs.WITH_EXTERN, **options)
    saved = ROOT / "tests" / "saved"
    pinned = saved / f"dense.{machine.name}.format1.anyshape"
    jobs = {
        "state": (stateful, {}, [{"x": each} for each in rows]),
        "extern": (with_extern, {"externs": {"negative": np.negative}}, [{"x": x[0]}]),
        "pinned": (pinned, {"threads": 3, "mmap": True}, [{"x": x}]),
        "bad": (pinned, {}, [{"x": x[:1, :2]}]),
        "foreign": (saved / "dense.format1.anyshape", {}, []),
    }
    results = machine.call(tmp_path, jobs)
    sums = (rows @ programs.MIX).sum(1).cumsum(0)
    assert_agrees(np.stack([outputs[0] for outputs in results["state"]]), sums)
    assert_agrees(results["extern"][0][0], -3 * x[0])
    assert_agrees(results["pinned"][0][0], x @ WEIGHTS + np.arange(40, dtype=np.float32))
    assert results["bad"] == "InputError: x has shape [1, 2], expected [n, 24]"
    assert "the code is for Linux on x86-64, but this machine is" in results["foreign"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "feeds"),
    [("minilm", models.encoder_feeds(2, 24)), ("resnet50", models.image_feeds(1, 96, 128))],
    ids=["minilm", "resnet50"],
)
def test_a_real_model_agrees_with_onnx_runtime(machine, name, feeds, tmp_path):
    try:
        path = models.model_path(name)
    except ImportError as error:
        pytest.skip(f"exporting {name} needs the package {error.name}")
    jobs = {name: (anyshape.compile(path, **machine.baselines[0]), {"threads": 2}, [feeds])}
    ((got,),), (want,) = machine.call(tmp_path, jobs)[name], reference(path).run(None, feeds)
    print(f"{name} is off ONNX Runtime by {np.abs(got - want).max():.1e}")
    assert_agrees(got, want, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["library", "object"])
def test_a_c_program(machine, kind, tmp_path):
    if not shutil.which(cc := machine.c_compiler):
        pytest.skip(f"needs {cc}")
    suffix = machine.library_suffix if kind == "library" else ".o"
    flags = [f"--{name}={value}" for name, value in machine.baselines[0].items()]
    for source, name in (EXAMPLES / "tile.mlir", "libtile"), (write_dense(tmp_path), "libm"):
        output = f"{tmp_path / name}{suffix}"
        assert cli.main(["compile", str(source), "-o", output, "--linker", cc, *flags]) == 0

    def build(source, output):
        system = ["-lm", "-pthread"] if machine.name == "arm" else []
        parts = f"./libtile{suffix}", f"./libm{suffix}", *system * (kind == "object")
        command = cc, "-Wall", "-Werror", "-I.", source, *parts, "-o", output
        subprocess.run(command, cwd=tmp_path, check=True)

    build(EXAMPLES / "call_from_c.c", "example.exe")
    assert machine.run("./example.exe", cwd=tmp_path).splitlines() == [
        "1 x 6: 1 2 3 1 2 3",
        "2 x 4: 1 2 1 2 3 4 3 4",
        "error: x has rank 1, expected 2: [n, m]",
    ]
    build(ROOT / "tests/helpers/c_driver.c", "driver.exe")
    x = whole_numbers(3000, 24)
    (tmp_path / "x").write_bytes(
        np.int64([2, 32, 1, 0, 2, 0, x.nbytes, *x.shape]).tobytes() + x.tobytes()
    )
    for threads in ("0", "3"):
        assert machine.run("./driver.exe", threads, "x", cwd=tmp_path).startswith(
            "3000 40 | 3000 | 0"
        )
        got = np.fromfile(tmp_path / "x.0", np.float32).reshape(-1, 40)
        assert_agrees(got, x @ WEIGHTS + np.arange(40, dtype=np.float32))
