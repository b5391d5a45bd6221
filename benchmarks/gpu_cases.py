"""Single ops for the GPU's benchmark, each written for anyshape and for torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

import anyshape
from anyshape import ops

_DTYPES = {"f32": torch.float32, "f16": torch.float16}


@dataclass(frozen=True)
class Case:
    """A size that `specs` names is a symbol for the compiler, and `sizes` has its value."""

    name: str
    specs: str
    sizes: Mapping[str, int]
    ours: Callable[..., Any]
    theirs: Callable[..., Any]

    def function(self) -> anyshape.Function:
        return anyshape.function(*self.specs.split("; "))(self.ours)

    def inputs(self) -> list[torch.Tensor]:
        """Makes normal floats, and integers that index the first input."""
        made: list[torch.Tensor] = []
        for spec in self.specs.split("; "):
            dtype, _, dims = spec.rstrip("]").partition("[")
            shape = [self.sizes.get(dim) or int(dim) for dim in dims.split(", ")]
            if dtype in _DTYPES:
                made.append(torch.randn(shape, dtype=_DTYPES[dtype], device="cuda"))
            else:
                made.append(torch.randint(len(made[0]), shape, device="cuda"))
        return made


def _matrix(
    name: str, rows: int, columns: int, ours: Callable[..., Any], theirs: Callable[..., Any]
) -> Case:
    return Case(f"{name}, {rows}x{columns}", "f32[n, m]", {"n": rows, "m": columns}, ours, theirs)


def _product(dtype: str, m: int, k: int, n: int) -> Case:
    specs, sizes = f"{dtype}[m, {k}]; {dtype}[{k}, {n}]", {"m": m}
    return Case(f"{dtype} product, {m}x{k}x{n}", specs, sizes, ops.matmul, torch.matmul)


def _attention(dtype: str, shape: tuple[int, int, int, int, int], causal: bool = False) -> Case:
    batch, heads, queries, keys, depth = shape
    lengths = ("s", "s", "s") if queries == keys else ("s", "t", "t")
    return Case(
        f"{dtype} {'causal ' * causal}attention, {batch}x{heads} heads of {queries}x{keys}x{depth}",
        "; ".join(f"{dtype}[b, {heads}, {length}, {depth}]" for length in lengths),
        {"b": batch, "s": queries, "t": keys},
        lambda q, k, v: ops.attention(q, k, v, causal=causal),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    )


def _convolution(
    dtype: str,
    image: tuple[int, int, int],
    filters: int,
    window: int,
    stride: int = 1,
    groups: int = 1,
) -> Case:
    batch, channels, side = image
    options = {"stride": stride, "padding": window // 2, "groups": groups}
    weights = f"{dtype}[{filters}, {channels // groups}, {window}, {window}]"
    kind = f"{window}x{window} {'depthwise ' * (groups > 1)}convolution"
    return Case(
        f"{dtype} {kind}, {batch}x{channels}x{side}x{side} to {filters}",
        f"{dtype}[b, {channels}, h, w]; {weights}",
        {"b": batch, "h": side, "w": side},
        lambda x, w: ops.relu(ops.conv(x, w, **options)),
        lambda x, w: functional.conv2d(x, w, **options).relu(),
    )


CASES = (
    _matrix("transpose", 8192, 8192, lambda x: x.T, lambda x: x.T.contiguous()),
    _matrix(
        "concat", 8192, 4096, lambda x: ops.concat([x, x], axis=1), lambda x: torch.cat([x, x], 1)
    ),
    _matrix("sum of all", 8192, 8192, lambda x: ops.sum(x), torch.sum),
    _matrix("sum of columns", 8192, 8192, lambda x: ops.sum(x, axis=0), lambda x: x.sum(0)),
    _matrix("sum of rows", 8192, 8192, lambda x: ops.sum(x, axis=1), lambda x: x.sum(1)),
    _matrix("argmax", 64, 50257, lambda x: ops.argmax(x, axis=1), lambda x: x.argmax(1)),
    _matrix("softmax", 8, 151936, lambda x: ops.softmax(x), lambda x: x.softmax(1)),
    _matrix(
        "running sum", 4096, 4096, lambda x: ops.cumulative_sum(x, axis=1), lambda x: x.cumsum(1)
    ),
    _matrix(
        "running sum", 8, 50257, lambda x: ops.cumulative_sum(x, axis=1), lambda x: x.cumsum(1)
    ),
    _matrix("sort", 1024, 1024, lambda x: ops.sort(x), lambda x: x.sort().values),
    _matrix("top 50", 8, 50257, lambda x: ops.top_k(x, 50)[0], lambda x: x.topk(50).values),
    Case(
        "embedding, 65536 rows of 768",
        "f32[v, 768]; i64[n]",
        {"v": 50257, "n": 65536},
        lambda table, ids: table[ids],
        lambda table, ids: functional.embedding(ids, table),
    ),
    Case(
        "3x3 max pool, 32x64x112x112",
        "f32[b, 64, h, w]",
        {"b": 32, "h": 112, "w": 112},
        lambda x: ops.max_pool(x, 3, stride=2, padding=1),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
    ),
    _product("f32", 4096, 4096, 4096),
    _product("f16", 4096, 4096, 4096),
    _product("f16", 1, 4096, 14336),
    _attention("f32", (32, 12, 128, 128, 32)),
    _attention("f32", (4, 12, 1024, 1024, 64)),
    _attention("f32", (4, 12, 1024, 1024, 64), causal=True),
    _attention("f16", (4, 12, 1024, 1024, 64)),
    _attention("f16", (2, 16, 2048, 2048, 128), causal=True),
    _attention("f16", (1, 32, 1, 4096, 128)),
    _convolution("f32", (32, 3, 224), 64, 7, stride=2),
    _convolution("f32", (32, 64, 56), 64, 3),
    _convolution("f32", (32, 256, 14), 256, 3),
    _convolution("f32", (1, 512, 7), 512, 3),
    _convolution("f32", (32, 144, 56), 144, 3, groups=144),
    _convolution("f16", (32, 128, 28), 128, 3),
)
