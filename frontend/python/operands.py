"""Brings tensors, scalars, sizes, arrays and Python numbers to one type and one form.

Within a kind, types are promoted as in NumPy. Between kinds the higher one wins unchanged, so an
i64 times an f32 is an f32. Python numbers and sizes are weak: they take the type of what they meet,
and on their own become i64 or f32.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import kind_of
from anyshape.frontend.python.errors import at_users_line, error, users_variable
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import Size, as_dim, borrow, require_bound
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.tensor import Tensor, constant_tensor
from anyshape.frontend.python.trace import current, in_compute
from anyshape.library.value import Value

Operand: TypeAlias = "Tensor | Scalar | Size | float | np.generic | NDArray[Any]"

_RANK_OF_KIND = {"b": 0, "i": 1, "u": 1, "f": 2}


def dtype_of(x: Any) -> DType:
    """For a weak operand, the widest type of its kind."""
    match x:
        case Tensor():
            return x.type.dtype
        case Scalar():
            return x.expr.dtype
        case np.ndarray() | np.generic():
            return as_dtype(x.dtype)  # pyright: ignore
        case bool():
            return DType.i1
        case Size() | int():
            return DType.i64
        case float():
            return DType.f64
        case ArrayLike():
            more = ", or use elementwise functions, reductions and products" if x.is_part else ""
            raise error(f"{x!r} cannot be used here as a whole; read one element of it{more}")
        case _:
            hint = "; convert it with ops.asarray" if isinstance(x, list | tuple) else ""
            raise error(f"expected a tensor, a size or a number, not {kind_of(x)}{hint}")  # pyright: ignore[reportUnknownArgumentType]


def is_weak(x: object) -> bool:
    if isinstance(x, Scalar):
        return x.is_weak
    return isinstance(x, Size | int | float) and not isinstance(x, np.generic)


def common_dtype(operands: Sequence[Operand], floating: bool = False) -> DType:
    """With `floating`, integers become floats. Weak operands on their own keep all their bits."""
    rank = max(2 * floating, *(_RANK_OF_KIND[dtype_of(x).kind] for x in operands))
    strong = [dtype_of(x) for x in operands if not is_weak(x)]
    highest = [dtype for dtype in strong if _RANK_OF_KIND[dtype.kind] == rank]
    if not highest:
        stays_weak = all(map(is_scalar, operands)) and set(strong) <= {DType.i1}
        return (DType.i1, DType.i64, DType.f64 if stays_weak else DType.f32)[rank]
    if len(set(highest)) > 1:
        highest = [item.computed for item in highest]
    dtype = DType(np.result_type(*(item.numpy for item in highest)).name)
    if _RANK_OF_KIND[dtype.kind] != rank:
        raise error(
            f"no type holds both {' and '.join(map(str, highest))}; convert one with astype"
        )
    return dtype


def settled_dtype(*operands: Operand) -> DType:
    """The type of a result that can no longer be weak."""
    dtype = common_dtype(operands)
    has_doubles = any(dtype_of(x) is DType.f64 and not is_weak(x) for x in operands)
    return DType.f32 if dtype is DType.f64 and not has_doubles else dtype


def is_scalar(x: object) -> bool:
    return not isinstance(x, Tensor | np.ndarray)


def is_per_element(x: object) -> bool:
    """Whether it depends on an index of a `te.compute`, or on a serial kernel's variable."""
    return bool(x.dim.axes) if isinstance(x, Size) else isinstance(x, Scalar) and x.is_per_element


def gives_scalar(operands: Sequence[Operand]) -> bool:
    """Whether an elementwise function of these is a scalar expression, and not a tensor."""
    tensors = [x for x in operands if isinstance(x, Tensor | np.ndarray)]
    if any(map(is_per_element, operands)) or not tensors:
        return True
    return in_compute() and all(x.ndim == 0 for x in tensors)


def as_expr(x: Operand, dtype: DType | None = None) -> te.Expr:
    if isinstance(x, ArrayLike) and x.is_part:
        raise error(
            f"{x!r} needs one integer index for each axis, or a reduction, to be an element"
        )
    dtype = dtype or settled_dtype(x)
    match x:
        case Scalar(expr=te.Const(value=value)) if x.is_weak:
            return _literal(value, dtype)
        case Scalar(has_expired=True):
            raise error(
                f"{users_variable(x) or repr(x)} was computed in a te.loop or a te.when that has"
                " ended; keep what is to outlast one in a te.variable"
            )
        case Scalar():
            borrow(x.trace, (dim for node in x.expr.walk() for dim in node.dims))
            return te.cast(x.expr, dtype)
        case Size():
            return te.cast(te.Index(_fitted(x, dtype)), dtype)
        case Tensor() | np.ndarray() if x.ndim:
            name = x.name if isinstance(x, Tensor) else "ops.asarray(array)"
            indices = ", ".join(f"i{axis}" for axis in range(x.ndim))
            raise error(f"expected one element, not a whole tensor; read one: {name}[{indices}]")
        case Tensor(array=None):
            return te.cast(te.Load(x.source, ()), dtype)
        case Tensor():
            return as_expr(np.asarray(x.array), dtype)
        case np.ndarray() | np.generic():
            return te.cast(te.const(x.item(), dtype_of(x)), dtype)
        case _:
            dtype_of(x)
            return _literal(x, dtype)


def as_tensor(x: Operand, dtype: DType | None = None) -> Tensor:
    dtype = dtype or settled_dtype(x)
    if is_per_element(x):
        raise error(
            f"expected a whole tensor, but {x!r} is one element; inside te.compute, reduce with"
            " te.sum and its kin"
        )
    if isinstance(x, Size):
        require_bound([as_dim(x)])
        x = Tensor.of(Value.of_sizes(_fitted(x, dtype)))
    elif isinstance(x, np.ndarray):
        x = constant_tensor(x)
    elif not isinstance(x, Tensor):
        expr = as_expr(x, dtype)
        if isinstance(expr, te.Const):
            return constant_tensor(np.array(expr.value, dtype.numpy))
        # One tensor for each expression, so that as a size it has one symbol.
        made = current().scope.built_once
        if expr not in made:
            made[expr] = emit_stage((), (), expr, "scalar").value
        return Tensor.of(made[expr])
    if x.type.dtype is dtype:
        return x
    cast = current().apply(relax.CastOp, as_value(x), declared=TensorType.of(None, dtype))
    return Tensor.of(cast)


def as_value(x: Operand, dtype: DType | None = None) -> Value:
    """`x` as the operand of a function of the library."""
    tensor = as_tensor(x, dtype)
    _ = tensor.dims  # Refuses an unknown rank.
    return tensor.use()


def _fitted(size: Size, dtype: DType) -> Dim:
    """Like a Python integer, a size must be a value of the integer type that it takes."""
    dim = as_dim(size)
    if dtype.kind in "iu" and dtype is not DType.i64 and not dim.axes:
        require_bound([dim])
        low, high = map(int, dtype.limits)
        reason = f"the size {dim} is not a value of {dtype}; convert with astype"
        current().require(at_most(low, dim), reason)
        if dtype is not DType.ui64:
            current().require(at_most(dim, high), reason)
    return dim


def _literal(value: float, dtype: DType) -> te.Expr:
    if dtype is DType.i1:
        return te.const(bool(value), dtype)
    if isinstance(value, float) and not dtype.is_float:
        return te.cast(te.const(value, DType.f64), dtype)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise error(f"this integer is too large for {dtype}")
    with at_users_line():
        return te.const(dtype.exactly(value), dtype)
