"""The least and the greatest value of an integer expression, from its structure."""

from __future__ import annotations

from anyshape.dialects import te


def value_range(expr: te.Expr) -> tuple[int, int]:
    """Gives the limits of the type wherever the arithmetic could wrap around."""
    known: dict[te.Expr, tuple[int, int]] = {}

    def of(node: te.Expr) -> tuple[int, int]:
        if node not in known:
            lowest, highest = map(int, node.dtype.limits)
            low, high = unwrapped(node) or (lowest, highest)
            known[node] = (low, high) if lowest <= low and high <= highest else (lowest, highest)
        return known[node]

    def unwrapped(node: te.Expr) -> tuple[int, int] | None:
        match node:
            case te.Const(value=value):
                return int(value), int(value)
            case te.Cast(value=value) if not value.dtype.is_float:
                return of(value)
            case te.When(_, first, second) | te.Call("select", (_, first, second)):
                return min(of(first)[0], of(second)[0]), max(of(first)[1], of(second)[1])
            case te.Call(primitive, (first, second)) if not first.dtype.is_float:
                return _combined(primitive, *of(first), *of(second))
            case _:
                return None

    return of(expr)


def _combined(primitive: str, a: int, b: int, c: int, d: int) -> tuple[int, int] | None:
    """Bounds a primitive of an operand from `a` to `b` and one from `c` to `d`."""
    match primitive:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "minimum":
            return min(a, c), min(b, d)
        case "maximum":
            return max(a, c), max(b, d)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, 2 ** max(b, d).bit_length() - 1
        case "shr" if c == d and 0 <= c < 8:
            return a >> c, b >> c
        case _:
            return None


def fits(expr: te.Expr, low: float, high: float) -> bool:
    """Whether `expr` is an integer that is always between those two."""
    if expr.dtype.is_float:
        return False
    least, greatest = value_range(expr)
    return low <= least and greatest <= high
