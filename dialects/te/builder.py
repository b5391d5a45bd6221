"""Tensors as Python objects: how ops define themselves, and how passes rearrange `te`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

from anyshape.dialects.dim import Axis, Dim, DimSpec
from anyshape.dialects.dtypes import DType
from anyshape.dialects.graphs import post_order
from anyshape.dialects.interning import cached_property
from anyshape.dialects.te.expr import Const, Expr, Load, const, reduction
from anyshape.dialects.types import TensorType, as_shape
from anyshape.runtime.context_variables import set_meanwhile

_OPEN_REDUCED_AXES = ContextVar("open_reduced_axes", default=0)
"""How many axes the calls of `reduce` in progress have, so that one inside them takes others."""


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A placeholder if it has no body. Otherwise a stage, whose element at `axes` is `body`."""

    type: TensorType
    name: str
    axes: tuple[Axis, ...] = ()
    body: Expr | None = None

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def __getitem__(self, indices: DimSpec | Iterable[DimSpec]) -> Expr:
        if isinstance(self.body, Const):
            return self.body
        many = (indices,) if isinstance(indices, (Dim, int, str)) else indices
        return Load(self, tuple(map(Dim.of, many)))

    @cached_property
    def nodes(self) -> list[Expr]:
        return list(self.body.walk()) if self.body else []

    @cached_property
    def sources(self) -> list[Tensor]:
        """The tensors that the body reads, in the order of their first use."""
        return list(dict.fromkeys(source_of(node) for node in self.nodes if isinstance(node, Load)))

    def rewritten(self, sources: Mapping[Tensor, Tensor], on_dim: Callable[[Dim], Dim]) -> Tensor:
        """A copy over other sizes that reads other tensors."""
        body = self.body and self.body.rebased(
            on_dim, lambda source, indices: Load(sources.get(source, source), indices)
        )
        return Tensor(self.type.with_dims(map(on_dim, self.shape)), self.name, self.axes, body)


def source_of(load: Load) -> Tensor:
    assert isinstance(load.source, Tensor)
    return load.source


def placeholder(type: TensorType, name: str = "in") -> Tensor:
    return Tensor(type, name)


def compute(shape: Iterable[DimSpec], element: Callable[..., Expr], name: str = "") -> Tensor:
    """The tensor whose element at `[i0, i1, ...]` is `element(i0, i1, ...)`."""
    dims = as_shape(shape)
    axes = _stage_axes(len(dims))
    body = element(*[axis.dim for axis in axes])
    return Tensor(TensorType.of(dims, body.dtype), name, axes, body)


@cache
def _stage_axes(rank: int) -> tuple[Axis, ...]:
    return tuple(Axis(f"i{position}") for position in range(rank))


def copy_of(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *at: tensor[at], "copy")


def full(type: TensorType, value: float) -> Tensor:
    """A tensor that knows its value, so that reading it is no load."""
    return compute(type.shape, lambda *_: const(value, type.dtype), "full")


def reductions_avoiding(axes: Iterable[Axis]) -> AbstractContextManager[None]:
    """Meanwhile `reduce` takes none of `axes` for its own, which would capture their uses."""
    numbers = [int(axis.name[1:]) for axis in axes if re.fullmatch("k[0-9]+", axis.name)]
    return set_meanwhile(
        _OPEN_REDUCED_AXES, max([_OPEN_REDUCED_AXES.get(), *(n + 1 for n in numbers)])
    )


def reduce(reducer: str, extents: Sequence[DimSpec], element: Callable[..., Expr]) -> Expr:
    """Combines `element(k0, k1, ...)` over all of `extents`."""
    first = _OPEN_REDUCED_AXES.get()
    axes = [Axis(f"k{first + position}") for position in range(len(extents))]
    with reductions_avoiding(axes):
        body = element(*(axis.dim for axis in axes))
    for axis, extent in reversed(list(zip(axes, as_shape(extents), strict=True))):
        body = reduction(axis, extent, reducer, body)
    return body


def stages_of(outputs: Iterable[Tensor], inputs: Iterable[Tensor] = ()) -> list[Tensor]:
    """The stages that compute `outputs` from `inputs`, each after those that it reads."""
    given = set(inputs)
    reached = post_order(outputs, lambda tensor: () if tensor in given else tensor.sources)
    return [tensor for tensor in reached if tensor.body is not None and tensor not in given]
