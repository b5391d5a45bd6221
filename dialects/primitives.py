"""The scalar operations. `te` and `kernel` share them, and `relax` has an op for most."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType

FLOATS, NUMBERS, BITS, ALL = "f", "fiu", "biu", "bfiu"


@dataclass(frozen=True)
class Primitive:
    name: str
    arity: int
    kinds: str
    """The element types it takes, as NumPy's kind letters."""
    compares: bool = False
    expensive: bool = False
    """Dearer than a trip through memory, so fusion does not compute it twice."""
    first_is_apart: bool = False
    """Whether the first operand's type is not that of the others."""

    def result(self, operands: Sequence[DType]) -> DType:
        if len(operands) != self.arity:
            raise VerifyException(f"{self.name} takes {self.arity} operands, not {len(operands)}")
        if self.name == "select":
            condition, *operands = operands
            if condition is not DType.i1:
                raise VerifyException(f"the condition of select is {condition}, not i1")
        if self.name == "bitcast":
            source, *operands = operands
            if source.size != operands[0].size or source is DType.i1:
                raise VerifyException(f"the bits of {source} do not make {operands[0]}")
        dtype = operands[0]
        if any(other is not dtype for other in operands):
            raise VerifyException(f"{self.name} cannot mix {' and '.join(map(str, operands))}")
        if dtype.kind not in self.kinds:
            raise VerifyException(f"{self.name} is not defined on {dtype}")
        return DType.i1 if self.compares else dtype


_TRANSCENDENTAL = (
    *("exp", "expm1", "log", "log1p", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

PRIMITIVES = {
    primitive.name: primitive
    for primitive in [
        Primitive("add", 2, NUMBERS),
        Primitive("sub", 2, NUMBERS),
        Primitive("mul", 2, NUMBERS),
        # On integers, div rounds toward zero. rem is exact, and takes the dividend's sign.
        Primitive("div", 2, NUMBERS),
        Primitive("rem", 2, NUMBERS),
        # A NaN in either operand comes through.
        Primitive("maximum", 2, ALL),
        Primitive("minimum", 2, ALL),
        Primitive("neg", 1, NUMBERS),
        Primitive("abs", 1, NUMBERS),
        Primitive("floor", 1, FLOATS),
        Primitive("ceil", 1, FLOATS),
        # A tie goes to the even integer.
        Primitive("round", 1, FLOATS),
        Primitive("sqrt", 1, FLOATS),
        Primitive("fma", 3, FLOATS),
        *(Primitive(name, 1, FLOATS, expensive=True) for name in _TRANSCENDENTAL),
        Primitive("pow", 2, FLOATS, expensive=True),
        Primitive("and", 2, BITS),
        Primitive("or", 2, BITS),
        Primitive("xor", 2, BITS),
        Primitive("not", 1, BITS),
        # The count is taken modulo the width.
        Primitive("shl", 2, "iu"),
        Primitive("shr", 2, "iu"),
        Primitive("eq", 2, ALL, compares=True),
        Primitive("ne", 2, ALL, compares=True),
        Primitive("lt", 2, ALL, compares=True),
        Primitive("le", 2, ALL, compares=True),
        Primitive("select", 3, ALL, first_is_apart=True),
        # The bits of the first operand, as the type of the second.
        Primitive("bitcast", 2, NUMBERS, first_is_apart=True),
    ]
}

REDUCERS = {
    "sum": "add",
    "prod": "mul",
    "max": "maximum",
    "min": "minimum",
    "all": "and",
    "any": "or",
}
"""The primitive with which each reduction combines two values."""


def verify_reducer(reducer: str, dtype: DType) -> None:
    if reducer not in REDUCERS:
        raise VerifyException(f"{reducer} is not one of {', '.join(REDUCERS)}")
    PRIMITIVES[REDUCERS[reducer]].result([dtype, dtype])


def identity(reducer: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    lowest, highest = dtype.limits
    ones = -1 if dtype.kind == "i" else highest
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest, "all": ones, "any": 0}[reducer]
