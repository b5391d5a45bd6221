"""Times two operators written in `te` and NumPy, interleaved, after checking that they agree.

python benchmarks/against_numpy.py
python benchmarks/against_numpy.py --threads 1 2
"""

import argparse
import os
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import anyshape
from anyshape import te
from anyshape.tools.timing import Method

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", "--turns", type=int, default=5)
    options = parser.parse_args()

    rng, method = np.random.default_rng(0), Method(options.rounds, settle_seconds=SETTLE_SECONDS)
    print("| Case | Threads | anyshape (ms) | NumPy (ms) | Speed against NumPy |")
    print("|---|---|---|---|---|")
    for name, (written, reference, shapes) in CASES.items():
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
        for threads in options.threads:
            sides = (anyshape.compile(written, threads=threads), reference)
            with threadpool_limits(threads):
                np.testing.assert_allclose(*(side(*arrays) for side in sides), rtol=1e-4, atol=1e-3)
                times = method.medians([partial(side, *arrays) for side in sides])
            ours, numpys = (1e3 * seconds for seconds in times)
            print(f"| {name} | {threads} | {ours:.3f} | {numpys:.3f} | {numpys / ours:.2f}x |")


if __name__ == "__main__":
    main()
