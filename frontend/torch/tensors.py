"""torch's element types, constants and strides."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.library.value import Array, Value

_DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType}


def element_type(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"the type {dtype}")
    return _DTYPES[dtype]


def check_tensor(tensor: torch.Tensor) -> None:
    """Refuses what is not a plain array of one of our types."""
    element_type(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("a sparse or nested tensor")
    if is_traceable_wrapper_subclass(tensor):
        raise UnsupportedError(f"a tensor of the class {type(tensor).__name__}")


def elements_of(tensor: torch.Tensor) -> Array:
    """Gives a copy on the host. An array over the tensor itself would stop it being resized."""
    check_tensor(tensor)
    if isinstance(tensor, FakeTensor) or tensor.is_meta:
        raise UnsupportedError("a weight that has no values, as on the meta device")
    with unset_fake_temporarily():
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        if copy.dtype == torch.bfloat16:
            return copy.view(torch.int16).numpy().view(DType.bf16.numpy)
        return copy.numpy()


def constant(tensor: torch.Tensor) -> Value:
    return Value.of(elements_of(tensor))


def example_size(size: Any) -> int:
    """Gives what a size or a stride was in the trace, and adds no guard. A count is taken as 2."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    expr = size.node.expr
    return int(expr.xreplace(dict.fromkeys(expr.free_symbols, 2)))


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """Lists the axes from the outermost in memory. It is None if there are gaps or overlaps."""
    sizes, strides = (list(map(example_size, x)) for x in (tensor.shape, tensor.stride()))
    order = sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    expected = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != expected:
            return list(range(tensor.ndim)) if 0 in sizes else None
        expected *= sizes[axis]
    return order


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
