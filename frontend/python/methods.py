"""The attributes and methods of NumPy's arrays, for whatever has a shape."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from anyshape.dialects.dim import Dim, product
from anyshape.dialects.dtypes import DTypeSpec
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.sizes import Size, size_of
from anyshape.frontend.python.symbolic import DEVICE, NUMPY, OPERATIONS, Symbolic, check_device
from anyshape.frontend.python.trace import Trace


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return NUMPY[name](self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`np.{name}` of it."
    return method


class ArrayLike(Symbolic):
    trace: Trace

    @property
    def dims(self) -> tuple[Dim, ...]:
        """`shape` in the compiler's terms."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Size | int, ...]:
        return tuple(size_of(dim, self.trace) for dim in self.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Size | int:
        return size_of(product(self.dims), self.trace)

    @property
    def device(self) -> str:
        return DEVICE

    @property
    def T(self) -> Any:
        """All axes in reverse."""
        return OPERATIONS["permute_dims"](self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Any:
        """The last two axes exchanged."""
        return OPERATIONS["matrix_transpose"](self)

    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    max, min, var, std = _method("max"), _method("min"), _method("var"), _method("std")
    all, any, cumsum = _method("all"), _method("any"), _method("cumsum")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    clip, round, dot, copy = _method("clip"), _method("round"), _method("dot"), _method("copy")
    ravel, flatten, squeeze = _method("ravel"), _method("ravel"), _method("squeeze")
    swapaxes, repeat, take = _method("swapaxes"), _method("repeat"), _method("take")
    nonzero = _method("nonzero")

    def astype(self, dtype: DTypeSpec, *, copy: bool = True) -> Any:
        return OPERATIONS["astype"](self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return OPERATIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return NUMPY["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def to_device(self, device: object, /, *, stream: object = None) -> Any:
        check_device(device)
        return self

    def position(self, axis: int, index: Dim) -> Dim:
        """`index` from the start of the axis. A negative constant counts from its end."""
        size = self.dims[axis]
        at = index + size if (index.constant or 0) < 0 else index
        if None not in (at.constant, size.constant) and not 0 <= at.offset < size.offset:
            raise error(f"the index {index} is out of bounds for axis {axis} of {self}")
        return at

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. Inside `te.compute`, an index for every axis reads one element."""
        return OPERATIONS["getitem"](self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise error(
            "a tensor cannot be changed; write x = x.at[index].set(value), or in a te.serial kernel"
            " make a te.variable of it"
        )

    def __len__(self) -> int:
        if not self.dims:
            raise error(f"{self} has no axes, and so no length")
        if self.dims[0].constant is None:
            Size(self.dims[0])._refuse("`len` or `for`", "use .shape[0], and ops.scan")
        return self.dims[0].offset

    def __iter__(self) -> Iterator[Any]:
        return iter([self[position] for position in range(len(self))])
