"""The guards of an ExportedProgram, which are Python text over its arguments `L`.

They are parsed and never run.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import reduce
from typing import Any

from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.numbers import OPERATIONS, Number
from anyshape.library.value import Value

_OPERATORS = {
    "Mult": "mul",
    "Div": "truediv",
    "USub": "neg",
    "UAdd": "pos",
    "NotEq": "ne",
    "LtE": "le",
    "GtE": "ge",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
}
"""Those whose class in `ast` is not called after its operation."""
_ON_LAYOUT = (".stride()", ".storage_offset()", "._base")


def require_guard(code: str, inputs: Mapping[str, Any]) -> None:
    """`inputs` are by their paths, such as `L['x'][0]`. Ours are dense, whatever torch's were."""
    if any(part in code for part in _ON_LAYOUT):
        return
    try:
        truth = _evaluated(ast.parse(code, mode="eval").body, inputs)
    except (SyntaxError, UnsupportedError):
        raise UnsupportedError(code) from None
    numbers.require(truth, f"the program was exported for {code}")


def _evaluated(tree: ast.expr, inputs: Mapping[str, Any]) -> Number:
    def apply(operator: ast.AST | str, *operands: ast.expr) -> Number:
        name = operator if isinstance(operator, str) else type(operator).__name__
        if (function := numbers.operation(_OPERATORS.get(name, name.lower()))) is None:
            raise UnsupportedError
        return function(*(_evaluated(operand, inputs) for operand in operands))

    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Call(ast.Attribute(owner, "size")), ast.Constant(int() as axis)):
            if isinstance(tensor := inputs.get(ast.unparse(owner)), Value):
                return tensor.shape[axis]
        case ast.BinOp(left, operator, right):
            return apply(operator, left, right)
        case ast.UnaryOp(operator, operand):
            return apply(operator, operand)
        case ast.BoolOp(operator, operands):
            return apply(operator, *operands)
        case ast.IfExp(test, then, otherwise):
            return apply("ite", test, then, otherwise)
        case ast.Compare(first, operators, others):
            return reduce(OPERATIONS["and"], map(apply, operators, [first, *others], others))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments):
            return apply(name, *arguments)
        case _:
            if isinstance(number := inputs.get(ast.unparse(tree)), Number):
                return number
    raise UnsupportedError
