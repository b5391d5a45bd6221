"""`find-constant-parameters`: a parameter that every call gives a constant counts as one."""

from __future__ import annotations

from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, i32
from xdsl.ir import SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.call_graph import call_sites, callees_first, is_internal
from anyshape.analysis.constants import constant_values
from anyshape.dialects import relax, te
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, relax_functions


class FindConstantParameters(Pass):
    """Lists the parameters of each private function that are constants at all of its calls.

        %y = relax.call @layer0(%x, %w0)
        %z = relax.call @layer0(%y, %w1)   ->   relax.func private @layer0(%x, %w)
                                                    attributes {constants = array<i32: 1>}

    Later passes then merge, quantise and pack such a weight in the one function, and
    `lift-constants` does that work ahead for each call. The list affects no function's meaning.
    """

    name = "find-constant-parameters"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        everything, kernels = relax_functions(module), functions(module, te.FuncOp)
        sites = call_sites(everything)
        if not sites or any(function.initializer for function in everything):
            return
        constants: set[SSAValue] = set()
        # A recursive call comes after its callee in this order, so its arguments do not count.
        for function in reversed(callees_first(everything)):
            if is_internal(function) and (calls := sites[function.symbol]):
                _mark(function, calls, constants)
            constants |= constant_values(function, kernels)


def _mark(function: relax.FuncOp, calls: list[relax.CallOp], constants: set[SSAValue]) -> None:
    overwritten = overwritten_values(function)
    positions: list[int] = []
    for parameter in function.args:
        given = (call.args[parameter.index] for call in calls)
        is_constant = all(x in constants and x.type == parameter.type for x in given)
        if is_constant and parameter not in overwritten:
            positions.append(parameter.index)
    function.constants = DenseArrayBase.from_list(i32, positions) if positions else None
