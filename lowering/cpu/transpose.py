"""Transposes in registers, so that memory is read and written in runs on both sides."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.lowering.kernel_builder import Value

_BYTES_IN_A_SEGMENT = 16
"""Shuffles that stay inside such parts of a register are the cheap ones."""


def transposed(square: Sequence[Value]) -> list[Value]:
    """Gives the columns of as many vectors as each has lanes."""
    rows, lanes = list(square), len(square)
    segment = min(max(_BYTES_IN_A_SEGMENT // rows[0].dtype.size, 1), lanes)
    # Zipping rows half a square apart, once for each bit of an index, transposes the square. That
    # is done to the small squares within the segments, and then to the square of segments.
    for first in range(0, lanes, segment):
        rows[first : first + segment] = _zipped(rows[first : first + segment], 1)
    for first in range(segment):
        rows[first::segment] = _zipped(rows[first::segment], segment)
    return rows


def _zipped(rows: list[Value], unit: int) -> list[Value]:
    """Transposes each square of `len(rows)` by `len(rows)` units."""
    count, lanes = len(rows), rows[0].lanes

    def pattern(half: int) -> list[int]:
        starts = (
            square + side + (half + item) * unit
            for square in range(0, lanes, count * unit)
            for item in range(count // 2)
            for side in (0, lanes)
        )
        return [start + lane for start in starts for lane in range(unit)]

    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
        rows = [
            a.builder.shuffle(a, b, pattern(half)) for a, b in pairs for half in (0, count // 2)
        ]
    return rows
