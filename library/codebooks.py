"""Weights of 4 bits that stand for the entries of a table, as bitsandbytes quantises them."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, ceil_div, flat_index, product
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped
from anyshape.library.packed import Packed, element_reader
from anyshape.library.value import Value

_FP4_MAGNITUDES = [twelfths / 12 for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
FP4 = (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES))
"""Floats with a sign, two bits of exponent and one of mantissa, over the largest of them."""
NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
"""Quantiles of a normal distribution, over the largest of them."""


def decode(
    data: Value, scales: Value, shape: Sequence[Dim], codebook: Sequence[float], block: int
) -> Value:
    """Looks up each code, the high half of a byte first, and scales it by its `block`'s scale.

    The blocks run through the whole tensor in row-major order, across the ends of its rows.
    """
    count = product(shape)
    require_shape("the packed data", data, [ceil_div(count, 2)])
    code = element_reader(Packed(data, (ceil_div(count, 2), Dim.of(2)), bits=4))
    scale = shaped("the scale", scales, [ceil_div(count, block)])

    def entry(code: Expr, entries: Sequence[float]) -> Expr:
        """A tree of selects cannot fail, as a lookup can, so constant weights are decoded once."""
        if not (half := len(entries) // 2):
            return te.const(entries[0], scale.dtype)
        is_low = call("eq", call("and", code, half), 0)
        return call("select", is_low, entry(code, entries[:half]), entry(code, entries[half:]))

    def element(*at: Dim) -> Expr:
        position = flat_index(at, shape)
        return entry(code([position // 2, 1 - position % 2]), codebook) * scale[position // block]

    return build.compute("decode", te.compute(shape, element))
