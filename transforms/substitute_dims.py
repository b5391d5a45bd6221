"""Replaces symbols throughout a function or a block."""

from collections.abc import Mapping

from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import blame
from anyshape.dialects.dim import Dim, Symbol, map_dims
from anyshape.dialects.function import values_defined_by
from anyshape.transforms.base import retype


def substitute_dims(scope: relax.FuncOp | Block, values: Mapping[Symbol, Dim]) -> None:
    def change(dim: Dim) -> Dim:
        return dim.substitute(values)

    for argument in scope.args if isinstance(scope, Block) else ():
        retype(argument, map_dims(argument.type, change))
    for op in scope.walk() if values else ():
        with blame(op):
            # A size that comes to -1 would pass for the one that a reshape is to work out.
            for dim in op.shape.data if isinstance(op, relax.ReshapeOp) else ():
                if dim != -1 and change(dim) == -1:
                    raise VerifyException(f"the size {dim} is negative")
            for value in values_defined_by(op):
                retype(value, map_dims(value.type, change))
            for table in (op.properties, op.attributes):
                table |= {name: map_dims(item, change) for name, item in table.items()}
