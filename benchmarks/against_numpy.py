"""Times programs in traced Python beside NumPy or SciPy, interleaved, once they are seen to agree.

python benchmarks/against_numpy.py
python benchmarks/against_numpy.py --threads 1 2 --only matmul

Two operators in `te` come first, and then the numerical examples, with Numba's time for the same
program as loops if Numba is installed.
"""

import argparse
import re
import runpy
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, util
from pathlib import Path
from typing import Any

import numerical
import numpy as np
from threadpoolctl import threadpool_limits

import anyshape
from anyshape import te
from anyshape.tools.timing import Method

EXAMPLES = Path(__file__).parent.parent / "examples"
EPSILON = 1e-6
SETTLE_SECONDS = 0.3
"""Long enough for one side's spinning threads to sleep before the other is timed."""


@anyshape.function("f32[n, d]", "f32[d, m]")
def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k = te.reduce_axis(a.shape[1])
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


@anyshape.function("f32[n, d]", "f32[d]")
def rms_norm(x: te.Tensor, weight: te.Tensor) -> te.Tensor:
    n, d = x.shape
    k = te.reduce_axis(d)
    squares = te.compute((n,), lambda i: te.sum(x[i, k] * x[i, k], axis=k))
    scale = te.compute((n,), lambda i: 1 / te.sqrt(squares[i] / d + EPSILON))
    return te.compute((n, d), lambda i, j: x[i, j] * scale[i] * weight[j])


def numpy_rms_norm(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return x * (1 / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + EPSILON)) * weight


CASES = {
    "matmul 512x512x512": (matmul, np.matmul, [(512, 512), (512, 512)]),
    "RMSNorm 1024x768": (rms_norm, numpy_rms_norm, [(1024, 768), (768,)]),
}


Side = Callable[[], Any]


def operators(only: str, threads: int) -> Iterator[tuple[str, list[Side]]]:
    rng = np.random.default_rng(0)
    for name, (written, reference, shapes) in CASES.items():
        if re.search(only, name):
            arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
            model = anyshape.compile(written, threads=threads)
            np.testing.assert_allclose(model(*arrays), reference(*arrays), rtol=1e-4, atol=1e-3)
            yield name, [partial(side, *arrays) for side in (model, reference)]


def examples(only: str, threads: int, with_numba: bool) -> Iterator[tuple[str, list[Side]]]:
    for name, case in numerical.CASES.items():
        if not re.search(only, name):
            continue
        written = runpy.run_path(str(EXAMPLES / case.file))[case.with_numpy.__name__].__wrapped__
        functions = [anyshape.function(threads=threads)(written), case.with_numpy]
        if with_numba:
            functions.append(import_module("numba").njit(case.with_loops))
        arguments = case.arguments(np.random.default_rng(0))
        sides: list[Side] = [partial(function, *arguments) for function in functions]
        sides[1] = prepared if callable(prepared := sides[1]()) else sides[1]
        for result in [side() for side in sides]:
            if not case.is_random:
                require_agreement(name, result, sides[1]())
        yield name, sides


def require_agreement(name: str, got: Any, want: Any) -> None:
    """Rounding may tip a few choices, such as a bin or the nearer of two points."""
    for a, b in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        if np.shape(a) != np.shape(b) or np.isclose(a, b, rtol=2e-3, atol=2e-3).mean() < 0.999:
            raise SystemExit(f"{name}: the results differ")


def table(method: Method, threads: int, cases: Iterator[tuple[str, list[Side]]]) -> list[float]:
    """Prints a row for each case, and gives the speeds against NumPy."""
    speeds: list[float] = []
    for name, sides in cases:
        with threadpool_limits(threads):
            ours, numpys, *numbas = (1e3 * seconds for seconds in method.medians(sides))
        speeds.append(numpys / ours)
        loops = f"{numbas[0]:.3f}" if numbas else ""
        print(f"| {name} | {threads} | {ours:.3f} | {numpys:.3f} | {speeds[-1]:.2f}x | {loops} |")
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", "--turns", type=int, default=5)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--no-numba", action="store_true")
    options = parser.parse_args()

    with_numba = not options.no_numba and util.find_spec("numba") is not None
    print(
        "| Case | Threads | anyshape (ms) | NumPy or SciPy (ms) | Speed against it | Numba (ms) |"
    )
    print("|---|---|---|---|---|---|")
    for threads in options.threads:
        method = Method(options.rounds, settle_seconds=SETTLE_SECONDS if threads > 1 else 0)
        table(method, threads, operators(options.only, threads))
        if speeds := table(method, threads, examples(options.only, threads, with_numba)):
            mean = statistics.geometric_mean(speeds)
            print(f"| Geometric mean of the examples | {threads} | | | {mean:.2f}x | |")


if __name__ == "__main__":
    main()
