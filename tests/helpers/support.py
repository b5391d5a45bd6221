"""Short ways for tests to write and compile programs, and to run code in a new process."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from unittest import mock

import pytest
from numpy.testing import assert_array_equal

import anyshape
from anyshape.analysis.attention import find_attention
from anyshape.dialects import relax, te
from anyshape.dialects.function import functions
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.sources import read_source
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.lowering.signature import entry_function
from anyshape.pipeline import BACKENDS

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
PIPELINE = BACKENDS["cpu"].pipeline

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

_SHORT_TYPE = re.compile(r"(?<![%\w.])(b?f\d\d|u?i\d+)\[([^\[\]]*)\]")


def expand_types(text):
    """`f32[n, 4]` stands for `!relax.tensor<[n, 4], f32>`, and `f32[*]` for an unknown rank."""
    return _SHORT_TYPE.sub(
        lambda m: f"!relax.tensor<{'*' if m[2] == '*' else f'[{m[2]}]'}, {m[1]}>", text
    )


def parse(text):
    return parse_mlir(new_context(), expand_types(text), Path("test.mlir"))


def kernel_calls(source):
    """The `te` function of each call that is left at run time once everything is fused."""
    module = read_source(source)
    for item in takewhile(lambda item: item is not LowerShapes, PIPELINE):
        item().apply(new_context(), module)
    kernels = functions(module, te.FuncOp)
    calls = (op for op in entry_function(module).walk() if isinstance(op, relax.CallDpsOp))
    return [kernels[call.kernel] for call in calls]


def fused_attentions(source):
    """Counts the calls of kernels that hold both products of an attention and its softmax."""
    outputs = (kernel.tensors()[1][0] for kernel in kernel_calls(source))
    return sum(find_attention(output) is not None for output in outputs)


def without_passes(names, target="cpu"):
    """A context in which the back end leaves out these passes, unless another needs one."""
    passes = BACKENDS[target].passes
    kept = {level: tuple(x for x in passes[level] if x.name not in names) for level in passes}
    return mock.patch.dict(passes, kept)


def compile_text(text, **options):
    return anyshape.compile(parse(text), **options)


def run_python(code, *arguments, python=sys.executable, **options):
    command = [python, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def same(actual, expected):
    """Asserts it of arrays, sizes, or tuples of those."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for pair in zip(actual, expected, strict=True):
            same(*pair)
    elif isinstance(expected, int):
        assert actual == expected
    else:
        assert_array_equal(actual, expected, strict=True)


def refused(model, *args, saying):
    with pytest.raises(anyshape.InputError) as caught:
        model(*args)
    for part in [saying] if isinstance(saying, str) else saying:
        assert part in str(caught.value)


@contextmanager
def signal_soon(handler):
    """After some CPU time, so that it arrives while the call is running."""
    if sys.platform == "win32":  # It has no timers for signals, and raises them on another thread.
        previous = signal.signal(signal.SIGINT, handler)
        (timer := threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])).start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            signal.signal(signal.SIGINT, previous)
        return
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def install(folder, monkeypatch, **entry_points):
    """Leaves in `folder` what pip would, for each package to be found through `xdsl.universe`."""
    for name, target in entry_points.items():
        (info := folder / f"{name}-0.1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1\n")
        (info / "entry_points.txt").write_text(f"[xdsl.universe]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(folder)
