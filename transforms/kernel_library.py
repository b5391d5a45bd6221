"""The `te` functions of a module, for the passes that take calls apart and make new ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, SSAValue

from anyshape.dialects import relax, te
from anyshape.dialects.attributes import symbol_ref
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.dialects.te.routine import RoutineOutline
from anyshape.dialects.types import tensor_type
from anyshape.transforms.kernel_names import kernel_name

_OUTLINE = "_known_outline"


def arguments_of(tensors: Mapping[SSAValue, te.Tensor]) -> dict[te.Tensor, SSAValue]:
    """The value behind each placeholder: from what `inline` fills, to what `call` takes."""
    return {tensor: value for value, tensor in tensors.items() if tensor.body is None}


def _canonical_outline(function: te.FuncOp) -> te.Outline | None:
    """Gives its outline, if it binds its sizes as a new function with that outline would.

    Every pass asks, so the answer is kept on the function, beside all that it follows from.
    """
    if function.serial:
        return None
    parts: list[object] = [function.function_type, function.sizes, *function.block.arg_types]
    for op in function.block.ops:
        parts += (op, *op.operands, *op.properties.values(), *op.result_types)
    known_parts, outline = vars(function).get(_OUTLINE, (None, None))
    if parts != known_parts:
        found = te.outline(*function.tensors())[0]
        outline = found if found.describes(function) else None
        vars(function)[_OUTLINE] = parts, outline
    return outline


class KernelLibrary:
    """Equal kernels are one function, which is why a model's twelve layers compile like one."""

    def __init__(self, module: ModuleOp, names: NameTable) -> None:
        self._module, self.names = module, names
        self.functions = functions(module, te.FuncOp)
        self._called = self._callees()
        self._known: dict[te.Outline, str] | None = None
        self._routines: dict[RoutineOutline, str] = {}

    def callee(self, op: relax.CallDpsOp) -> te.FuncOp | None:
        """The function that `op` calls, if a pass is free to replace the call.

        It is not if the function is serial or still waits for `check-bounds`, or if the result has
        been given a buffer.
        """
        function = self.functions.get(op.kernel or "")
        is_free = function and function.in_bounds and not (function.serial or op.is_bound)
        return function if is_free else None

    def can_replace(self, op: relax.CallDpsOp, pinned: set[SSAValue]) -> bool:
        """Whether it has a `callee` and one result, and touches none of the `pinned` values."""
        is_plain = self.callee(op) is not None and len(op.outputs) == 1
        return is_plain and pinned.isdisjoint((*op.args, *op.outputs))

    def inline(self, op: relax.CallDpsOp, tensors: dict[SSAValue, te.Tensor]) -> list[te.Tensor]:
        """The call's results as stages over `tensors`, to which it adds the missing arguments."""
        callee = self.functions[op.kernel or ""]
        for value in (args := op.args):
            if value not in tensors:
                tensors[value] = te.placeholder(tensor_type(value))
        return callee.tensors([tensors[value] for value in args], op.callee_sizes(callee))[1]

    def call(
        self, values: Mapping[te.Tensor, SSAValue], output: te.Tensor, type: Attribute | None = None
    ) -> relax.CallDpsOp:
        """Makes a call that computes `output` from those of `values` that it needs."""
        stages = te.stages_of([output], values.keys() - {output})
        sources = dict.fromkeys(source for stage in stages for source in stage.sources)
        inputs = [source for source in sources if source not in stages]
        outline, sizes = te.outline(inputs, [output])
        known = self._outlines()
        if (name := known.get(outline)) is None:
            name = known[outline] = self._add(outline, [stage.name for stage in stages])
        arguments = [values[tensor] for tensor in inputs]
        return relax.CallDpsOp(symbol_ref(name), arguments, [type or output.type], sizes)

    def call_as_written(
        self, values: Mapping[te.Tensor, SSAValue], stage: te.Tensor
    ) -> relax.CallDpsOp:
        """Calls a new function, which keeps the names in `stage` and awaits `check-bounds`."""
        outline, sizes = te.outline(stage.sources, [stage], keep_names=True)
        function = outline.function(self.names.symbol(stage.name), [stage.name])
        function.in_bounds = None
        for argument, source in zip(function.args, stage.sources, strict=True):
            argument.name_hint = source.name
        callee, arguments = self._insert(function), [values[x] for x in stage.sources]
        return relax.CallDpsOp(SymbolRefAttr(callee), arguments, [stage.type], sizes)

    def run(self, routine: te.Routine, value: Callable[[te.Tensor], SSAValue]) -> relax.CallDpsOp:
        """Makes a call that gives a routine's arrays. `value` supplies each tensor it reads."""
        outline, inputs, sizes = routine.outline()
        if outline not in self._routines:
            function = outline.function(self.names.symbol(routine.name))
            self._routines[outline] = self._insert(function)
        types = [array.type for array in routine.arrays]
        callee = SymbolRefAttr(self._routines[outline])
        return relax.CallDpsOp(callee, list(map(value, inputs)), types, sizes)

    def drop_abandoned(self) -> None:
        """Erases the functions that have lost their last call since the library was opened."""
        for name in self._called - self._callees():
            self._module.body.block.erase_op(self.functions.pop(name))

    def _add(self, outline: te.Outline, stage_names: Sequence[str]) -> str:
        function = outline.function("unnamed", stage_names)
        _, (output,) = function.tensors()
        function.sym_name = StringAttr(self.names.symbol(kernel_name(output)))
        return self._insert(function)

    def _insert(self, function: te.FuncOp) -> str:
        self._module.body.block.add_op(function)
        self.functions[function.symbol] = function
        self._called.add(function.symbol)
        return function.symbol

    def _outlines(self) -> dict[te.Outline, str]:
        if self._known is None:
            self._known = {}
            for name, function in self.functions.items():
                if function.in_bounds and (outline := _canonical_outline(function)):
                    self._known.setdefault(outline, name)
        return self._known

    def _callees(self) -> set[str]:
        hosts = (top for top in self._module.ops if type(top) is not te.FuncOp)
        calls = (op for top in hosts for op in top.walk() if isinstance(op, relax.CallDpsOp))
        return {op.kernel or "" for op in calls} & self.functions.keys()
