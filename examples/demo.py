"""Compiles three programs once each, runs them at several shapes and checks them against NumPy."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import anyshape

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def tile(x: np.ndarray) -> np.ndarray:
    return np.tile(x, (1, 2))


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q.astype(np.float64) @ k.mT / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def compile_once(
    name: str, externs: dict[str, Callable[..., None]] | None = None
) -> anyshape.Model:
    start = time.perf_counter()
    model = anyshape.compile(HERE / name, externs=externs)
    print(f"{name}, compiled once in {time.perf_counter() - start:.2f} s")
    for direction, ports in (("in ", model.inputs), ("out", model.outputs)):
        for port in ports:
            print(f"  {direction} {port}")
    return model


def random_arrays(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


def run(model: anyshape.Model, oracle: Callable[..., np.ndarray], *shapes: tuple[int, ...]) -> None:
    inputs = random_arrays(*shapes)
    result, expected = model(*inputs), oracle(*inputs)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
    error = np.abs(result - expected).max(initial=0)
    call = f"{', '.join(str(list(shape)) for shape in shapes)} -> {list(result.shape)}"
    print(f"    {call:<60} off NumPy by {error:.1g}")


def main() -> None:
    model = compile_once("tile.mlir")
    for shape in [(2, 3), (1, 1), (0, 4), (257, 1031)]:
        run(model, tile, shape)

    print()
    model = compile_once("tile_extern.mlir", {"test.vm.tile": lambda x, y: np.copyto(y, tile(x))})
    for shape in [(2, 3), (0, 4)]:
        run(model, tile, shape)

    print()
    model = compile_once("attention.mlir")
    for batch, queries, keys, d in [(1, 1, 1, 8), (2, 3, 5, 8), (1, 1, 300, 64), (8, 77, 77, 32)]:
        run(model, attention, (batch, queries, d), (batch, keys, d), (batch, keys, d))

    print("\nThe native code checks the shapes. With 5 keys and 6 values:")
    try:
        model(*random_arrays((2, 3, 8), (2, 5, 8), (2, 6, 8)))
    except anyshape.InputError as error:
        print(f"InputError: {error}")
    else:
        raise SystemExit("the call should have been refused")


if __name__ == "__main__":
    main()
