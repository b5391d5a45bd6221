"""Builds a new function of a module."""

from __future__ import annotations

from collections.abc import Sequence
from types import TracebackType

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify_nested
from anyshape.dialects.dim import symbols_in
from anyshape.dialects.function import FunctionOp, functions, strings
from anyshape.dialects.names import NameTable, stem_of, survives_parsing
from anyshape.library.builder import build
from anyshape.library.op_builder import OpBuilder
from anyshape.library.value import ACTIVE, Value
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary


class FunctionBuilder(OpBuilder):
    """Adds a function to a module, and verifies it at the end of the `with` block.

    with FunctionBuilder(module, "main") as b:
        x = b.parameter("x", TensorType.of(["n", 4], "f32"))
        b.returns(x * x)

    After an error, the module is left without the function. One builder's block may hold another's.
    """

    def __init__(self, module: ModuleOp, name: str = "main", *, private: bool = False) -> None:
        if not private and name in functions(module, FunctionOp):
            raise CompileError(f"the module already has a function called {name}")
        outer = ACTIVE.get(None)
        self._is_outermost = not (
            isinstance(outer, OpBuilder) and module.is_ancestor(outer.scopes[0].block)
        )
        # With two libraries open on one module, both could give a kernel the same name.
        kernels = KernelLibrary(module, NameTable(module)) if self._is_outermost else build.kernels
        self.function = relax.FuncOp.of(kernels.names.symbol(name) if private else name, Block())
        self.function.sym_visibility = relax.PRIVATE if private else None
        module.body.block.add_op(self.function)
        self._parameter_names: list[str] = []
        super().__init__(InsertPoint.at_end(self.function.block), kernels)

    def parameter(self, name: str, type: relax.TensorType) -> Value:
        """Adds the next parameter. Its type binds the symbols in it."""
        if not isinstance(type, relax.TensorType):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise VerifyException(f"{name} needs a type from TensorType.of, not {type}")
        if name in self._parameter_names:
            raise VerifyException(f"there is already a parameter called {name}")
        block = self.function.block
        argument = block.insert_arg(self.numbered(type), len(block.args))
        argument.name_hint = name if survives_parsing(name) else stem_of(name) or None
        argument.location = self.location
        if not self._parameter_names:
            self.function.location = self.location
        self._parameter_names.append(name)
        self.scopes[0].bound.update(symbols_in(argument.type))
        return self.value(argument)

    def returns(self, *results: Value, names: Sequence[str] | None = None) -> None:
        """Ends the function. `names` are what callers call the results."""
        if len(self.scopes) > 1 or self._has_returned:
            raise VerifyException("a function returns once, outside its branches and loops")
        values = [self.ssa(self.value(result)) for result in results]
        self.append(relax.ReturnOp(values))
        self.function.set_signature([value.type for value in values])
        self.function.output_names = None if names is None else strings(names)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        is_whole = False
        try:
            super().__exit__(kind, error, traceback)
            if error is None:
                self._finish()
                is_whole = True
        finally:
            if not is_whole:
                Rewriter.erase_op(self.function, safe_erase=False)
            if self._is_outermost:
                self.kernels.drop_abandoned()
                self.kernels.names.commit()

    @property
    def _has_returned(self) -> bool:
        return any(isinstance(op, relax.ReturnOp) for op in self.function.block.ops)

    def _finish(self) -> None:
        function = self.function
        if not self._has_returned:
            raise CompileError(f"the block of @{function.symbol} must end with returns(...)")
        self.drop_unused_ops()
        self.kernels.names.commit()
        if self._parameter_names != [argument.name_hint for argument in function.args]:
            function.input_names = strings(self._parameter_names)
        verify_nested(function)
