"""Transposes in registers, so that memory is read and written in runs on both sides."""

from __future__ import annotations

from anyshape.lowering.kernel_builder import Value

_BYTES_IN_A_SEGMENT = 16
"""Shuffles that stay inside such parts of a register are the cheap ones."""


def transpose_square(
    source: Value, source_stride: Value, target: Value, target_stride: Value, lanes: int
) -> None:
    """Copies `lanes` rows of as many elements to as many columns."""
    builder = source.builder
    rows = [builder.load(source, source_stride * row, lanes) for row in range(lanes)]
    segment = min(max(_BYTES_IN_A_SEGMENT // source.dtype.size, 1), lanes)
    # Zipping rows half a square apart, once for each bit of an index, transposes the square. That
    # is done to the small squares within the segments, and then to the square of segments.
    for first in range(0, lanes, segment):
        rows[first : first + segment] = _zipped(rows[first : first + segment], 1)
    for first in range(segment):
        rows[first::segment] = _zipped(rows[first::segment], segment)
    for position, column in enumerate(rows):
        builder.store(column, target, target_stride * position)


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
