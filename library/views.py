"""Tensors that are read where they lie, for sources that spell out each broadcast and reshape.

A view puts off two kinds of work until a reader shows whether it is needed:

- A fill, a broadcast or a pad stays an expression, which a loop nest inlines. So a product with
  weights that were broadcast over the batch still has one constant matrix to pack.
- Merged axes stay apart. `[b, 12, n, 32]` seen as `[b * 12, n, 32]` is read by a loop over `b` and
  one over the heads, so that no reshape stands between the kernels that should fuse.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, equal, flat_index, format_dims, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import Dims
from anyshape.library.broadcasting import resolved
from anyshape.library.builder import build
from anyshape.library.emitter import Scope
from anyshape.library.index_arithmetic import as_size, of_size
from anyshape.library.value import Value, fixed

_T = TypeVar("_T")
Split: TypeAlias = Sequence[tuple[Dim, Dim]]
"""A position along one axis, as an index and a size for each factor of the axis."""


class ScopedCache(Generic[_T]):
    """Remembers what has been built, for as long as its branch or loop body is open."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Scope, _T]] = {}

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._entries or self._entries[key][0] not in build.scopes:
            self._entries[key] = build.scope, make()
        return self._entries[key][1]


@dataclass(eq=False)
class _Elements:
    """A tensor, or a stage that is not computed yet."""

    source: Value | te.Tensor
    only_for_windows: bool = False
    """Whether the stage is inlined only into the readers that slide a window over it."""
    _values: ScopedCache[Value] = field(default_factory=ScopedCache[Value])
    _tensors: ScopedCache[te.Tensor] = field(default_factory=ScopedCache[te.Tensor])

    def value(self, shape: Dims) -> Value:
        source = self.source
        if isinstance(source, te.Tensor):
            stage = source
            source = self._values.get(None, lambda: build.compute(stage.name, stage))
        if resolved(source.shape) == shape:
            return source
        return self._values.get(shape, lambda: build.reshape(source, shape))

    def tensor(self, shape: Dims) -> te.Tensor:
        return self._tensors.get(shape, lambda: build.tensor(self.value(shape)))

    def read(self, indices: Sequence[Dim], slides: bool) -> te.Expr:
        """`indices` leave out the axes of size 1."""
        source, shape, given = self.source, resolved(self.source.shape), iter(indices)
        at = [Dim.of(0) if size == 1 else next(given) for size in shape]
        if isinstance(source, Value):
            position = fixed(at)
            if source.sizes is not None and position is not None:
                return of_size(source.sizes[tuple(position)], source.dtype)
        elif source.body is not None and (slides or not self.only_for_windows):
            return source.body.substitute(dict(zip(source.axes, at, strict=True)))
        return self.tensor(shape)[at]


@dataclass(frozen=True)
class View:
    _elements: _Elements
    _groups: tuple[Dims, ...]
    """For each axis, the neighbouring axes of the elements that it merges."""

    @staticmethod
    def of(source: Value | te.Tensor, only_for_windows: bool = False) -> View:
        """A stage is inlined into its readers, so it must be cheap and have no binder."""
        return View(_Elements(source, only_for_windows), tuple((size,) for size in source.shape))

    @staticmethod
    def filled(shape: Sequence[Dim], element: te.Expr) -> View:
        return View.of(te.compute(shape, lambda *_: element, "fill"))

    @property
    def dtype(self) -> DType:
        return self._elements.source.dtype

    @property
    def shape(self) -> Dims:
        return resolved([product(group) for group in self._groups])

    @property
    def filler(self) -> te.Expr | None:
        """The element, if it is known to be the same everywhere."""
        source = self._elements.source
        is_uniform = isinstance(source, te.Tensor) and source.body and not source.body.axes
        return source.body if is_uniform else None  # pyright: ignore

    @property
    def holds_sizes(self) -> bool:
        """Whether each element is known as an expression of sizes."""
        source = self._elements.source
        if isinstance(source, Value):
            return source.sizes is not None
        return self.filler is not None and as_size(self.filler) is not None

    def factors(self, axis: int) -> Dims:
        """The sizes above 1 of the axes that have been merged into `axis`."""
        return _long(self._groups[axis])

    def name(self, hint: str) -> None:
        """Leaves a hint for the name of the tensor behind it, unless that has one."""
        source = self._elements.source
        if isinstance(source, Value) and not source.hint:
            source.hint = hint
            if source.ssa is not None and not source.ssa.name_hint:
                build.name(source.ssa, hint)

    def value(self) -> Value:
        return self._elements.value(self.shape)

    def tensor(self) -> te.Tensor:
        return self._elements.tensor(self.shape)

    def reshaped(self, shape: Sequence[Dim]) -> View:
        if (groups := _regrouped(_long(self._elements.source.shape), shape)) is not None:
            return View(self._elements, groups)
        if self.filler is not None:
            reason = f"cannot reshape {format_dims(self.shape)} to {format_dims(shape)}"
            build.require(equal(product(self.shape), product(shape)), reason)
            return View.filled(shape, self.filler)
        return View.of(self._elements.value(resolved(shape)))

    def __getitem__(self, at: Sequence[Dim]) -> te.Expr:
        return self.read([[pair] for pair in zip(at, self.shape, strict=True)])

    def read(self, at: Sequence[Split], slides: bool = False) -> te.Expr:
        """The element at a position that is in range. The reader `slides` if it reads windows."""
        if self.filler is not None:
            return self.filler
        indices: list[Dim] = []
        is_stage = isinstance(self._elements.source, te.Tensor)
        for axis, split in enumerate(at):
            steps, factors = [pair for pair in split if pair[1] != 1], self.factors(axis)
            if factors == tuple(size for _, size in steps):
                indices += (index for index, _ in steps)
            elif is_stage and len(factors) == 1:
                indices.append(flat_index(*zip(*split, strict=True)))
            else:
                pairs = [pair for each in at for pair in each]
                return self._elements.tensor(tuple(n for _, n in pairs))[[i for i, _ in pairs]]
        return self._elements.read(indices, slides)


def _long(shape: Sequence[Dim]) -> Dims:
    return tuple(size for size in resolved(shape) if size != 1)


def _regrouped(sizes: Dims, shape: Sequence[Dim]) -> tuple[Dims, ...] | None:
    """Deals out `sizes` in order among the axes of `shape`, if each is a product of some."""
    groups: list[Dims] = []
    for target in resolved(shape):
        counts = (n for n in range(len(sizes) + 1) if product(sizes[:n]) == target)
        if (count := next(counts, None)) is None:
            return None
        groups.append(sizes[:count] or (target,))
        sizes = sizes[count:]
    return None if sizes else tuple(groups)
