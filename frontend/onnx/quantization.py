"""The arithmetic that the quantised ops share."""

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType


def quantized(ratio: te.Expr, zero: te.Expr) -> te.Expr:
    """A value over its scale: rounded to even, moved by the zero point, and saturated."""
    whole = te.call("round", te.widened(ratio))
    return te.cast(whole + te.cast(zero, whole.dtype), zero.dtype)


def centred(value: te.Expr, zero: te.Expr | None) -> te.Expr:
    """`value` less its zero point, as an i32."""
    wide = te.cast(value, DType.i32)
    if isinstance(zero, te.Const):
        return wide - int(zero.value) if zero.value else wide
    return wide if zero is None else wide - te.cast(zero, DType.i32)
