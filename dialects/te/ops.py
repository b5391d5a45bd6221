"""The ops of the `te` dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Data, Dialect, Operation, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.dim import (
    UNKNOWN,
    Axis,
    Condition,
    Dim,
    DimParser,
    DimsAttr,
    Symbol,
    dims_in,
    format_dims,
    symbols_in,
)
from anyshape.dialects.dim.syntax import condition_in_words
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import FunctionOp, TerminatorOp, terminator
from anyshape.dialects.te.builder import Tensor, copy_of
from anyshape.dialects.te.expr import Expr, Load, Reduce, Source
from anyshape.dialects.te.operands import (
    NamedOperands,
    Operand,
    parse_numbered_operands,
    position_of,
    print_with_operands,
    verify_reads,
)
from anyshape.dialects.te.serial import ProgramAttr, SerialOp
from anyshape.dialects.te.syntax import ExprParser, ExprPrinter, axes_named_like_sizes
from anyshape.dialects.traits import Effects, Removable
from anyshape.dialects.types import TensorType, tensor_type


@dataclass(frozen=True)
class Body:
    operands: tuple[DType, ...]
    axes: tuple[Axis, ...]
    expr: Expr

    @staticmethod
    def of(stage: Tensor, on_dim: Callable[[Dim], Dim] = lambda dim: dim) -> Body:
        """Numbers the stage's sources as `stage.sources` lists them."""
        assert stage.body is not None
        operands = {source: Operand(i, source.dtype) for i, source in enumerate(stage.sources)}
        expr = stage.body.rebased(on_dim, lambda source, at: Load(operands[source], at))
        return Body(tuple(source.dtype for source in operands), stage.axes, expr)

    @property
    def dims(self) -> list[Dim]:
        return [dim for node in self.expr.walk() for dim in node.dims]

    def text(self, operand: Callable[[Source], str], condition: Callable[[Condition], str]) -> str:
        printer = ExprPrinter(operand, condition, axes_named_like_sizes(self.dims))
        axes = ", ".join(str(printer.dim(axis.dim)) for axis in self.axes)
        return f"({axes}) -> {printer.text(self.expr)}"


@irdl_attr_definition
class BodyAttr(Data[Body], SpacedOpaqueSyntaxAttribute):
    """`#te<body [f32] (i) -> exp(%0[i])>`: the operands' element types, the axes and the value."""

    name = "te.body"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Body:
        dtypes, operand = parse_numbered_operands(parser)
        return Body(dtypes, *ExprParser(parser, operand).body())

    def print_parameter(self, printer: Printer) -> None:
        text = self.data.text(lambda source: f"%{position_of(source)}", condition_in_words)
        printer.print_string(f"{format_dims(self.data.operands)} {text}")


@irdl_op_definition
class FuncOp(FunctionOp):
    """Tensors as expressions of other tensors. `relax.call_dps` calls it.

    A symbol that is a whole dimension in the signature is bound by the call's types. Any other is
    listed under `sizes` and passed by the call. `in_bounds` promises that no load needs a check.

        te.func @tile(%x: !relax.tensor<[n, m], f32>) -> !relax.tensor<[n, m * 2], f32> {
          %y = te.compute (i, j) -> %x[i, j mod m] : !relax.tensor<[n, m * 2], f32>
          te.return %y : !relax.tensor<[n, m * 2], f32>
        }
    """

    name = "te.func"

    sizes = opt_prop_def(DimsAttr)
    in_bounds = opt_prop_def(UnitAttr)

    @property
    def passed_sizes(self) -> tuple[Dim, ...]:
        return self.sizes.data if self.sizes else ()

    @property
    def symbols(self) -> list[Symbol]:
        """All its sizes, in the order in which its kernel takes them."""
        dims = (*dims_in(self.function_type), *self.passed_sizes)
        return list(dict.fromkeys(dim.symbol for dim in dims if dim.symbol))

    @property
    def serial(self) -> SerialOp | None:
        """Its one stage, if that is serial. Then it has no `tensors`, and fuses with nothing."""
        return op if isinstance(op := self.block.first_op, SerialOp) else None

    @property
    def can_fail(self) -> bool:
        return bool(self.serial) or any(node.can_fail for node in self._nodes())

    @property
    def reduces(self) -> bool:
        return any(isinstance(node, Reduce) for node in self._nodes())

    def _nodes(self) -> Iterator[Expr]:
        for op in self.block.ops:
            if isinstance(op, ComputeOp):
                yield from op.body.data.expr.walk()

    def tensors(
        self, inputs: Sequence[Tensor] | None = None, sizes: Mapping[Symbol, Dim] | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Its inputs and outputs as a graph, or the same graph over a caller's inputs and sizes."""
        if inputs is None:
            inputs = [Tensor(tensor_type(arg), arg.name_hint or "") for arg in self.args]
        tensors: dict[SSAValue, Tensor] = dict(zip(self.args, inputs, strict=True))
        for op in self.block.ops:
            if isinstance(op, ComputeOp):
                tensors[op.result] = op.stage([tensors[value] for value in op.inputs], sizes or {})
        outputs: list[Tensor] = []
        for value in terminator(self.block).values:
            tensor = tensors[value]
            needs_copy = tensor in outputs or tensor in inputs
            outputs.append(copy_of(tensor) if needs_copy else tensor)
        return list(inputs), outputs

    def verify_(self) -> None:
        super().verify_()
        returned = terminator(self.block, ReturnOp)
        if not self.outputs or tuple(returned.operand_types) != self.outputs:
            raise OpError(returned, "a te.func returns one or more tensors, of its result types")
        if any(dim.symbol is None for dim in self.passed_sizes):
            raise VerifyException("sizes lists symbols, not expressions")
        if len(set(self.passed_sizes)) != len(self.passed_sizes):
            raise VerifyException("sizes lists a symbol twice")
        defined: set[SSAValue] = set(self.args)
        self._verify_sizes(self, self.args, [])
        for op in self.block.ops:
            if not defined.issuperset(op.operands):
                raise OpError(op, "a tensor is used before it is defined")
            defined.update(op.results)
            if isinstance(op, ComputeOp):
                self._verify_sizes(op, op.results, op.body.data.dims)
            elif isinstance(op, SerialOp):
                self._verify_sizes(op, op.results, op.program.data.dims)
                _verify_serial(op, returned)
            elif op is not returned:
                raise OpError(op, "a te.func holds only te.compute and te.return, or one te.serial")

    def _verify_sizes(self, op: IRDLOperation, values: Sequence[SSAValue], dims: list[Dim]) -> None:
        dims += [dim for value in values for dim in tensor_type(value).shape]
        if UNKNOWN in dims:
            raise OpError(op, "a te.func names all its sizes; it cannot use ?")
        for symbol in symbols_in(DimsAttr.of(dims)):
            if not isinstance(symbol, Axis) and symbol not in self.symbols:
                hint = f"make it a whole dimension of an argument, or add sizes [{symbol}]"
                raise OpError(op, f"nothing binds the symbol {symbol}; {hint}")

    @classmethod
    def parse_clauses(
        cls, parser: Parser, arguments: list[Parser.Argument]
    ) -> dict[str, Attribute]:
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("sizes"):
            properties["sizes"] = DimsAttr(DimParser(parser).dims())
        if parser.parse_optional_keyword("in_bounds"):
            properties["in_bounds"] = UnitAttr()
        return properties

    def print_clauses(self, printer: Printer) -> None:
        printer.print_string(f" sizes {format_dims(self.passed_sizes)}" if self.sizes else "")
        printer.print_string(" in_bounds" if self.in_bounds else "")


def _verify_serial(op: SerialOp, returned: TerminatorOp) -> None:
    if op.prev_op is not None or op.next_op is not returned:
        raise OpError(op, "a te.serial is the only stage of its function")
    needs_memory = {result for result in op.outputs if result.type.rank}
    results = set(returned.values)
    if len(results) != len(returned.values) or not needs_memory <= results <= set(op.outputs):
        raise OpError(op, "the function returns each variable once, and may leave out only scalars")


class _RemovableUnlessItChecks(Removable):
    """Equal stages stay apart, since one stage with two readers may not fit in the kernel."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        function = op.parent_op()
        assert isinstance(op, ComputeOp)
        if not (isinstance(function, FuncOp) and function.in_bounds):
            return None
        can_fail = any(node.can_fail for node in op.body.data.expr.walk())
        return None if can_fail else super().get_effects(op)


@irdl_op_definition
class ComputeOp(IRDLOperation):
    """One stage: `%y = te.compute (i, j) -> %x[j, i] * 2.0 : !relax.tensor<[m, n], f32>`."""

    name = "te.compute"

    inputs = var_operand_def(TensorType)
    body = prop_def(BodyAttr)
    result = result_def(TensorType)

    traits = traits_def(HasParent(FuncOp), _RemovableUnlessItChecks())

    def __init__(self, inputs: Sequence[SSAValue], body: Body, type: Attribute) -> None:
        properties = {"body": BodyAttr(body)}
        Operation.__init__(self, operands=inputs, properties=properties, result_types=[type])

    def stage(self, sources: Sequence[Tensor], sizes: Mapping[Symbol, Dim]) -> Tensor:
        def resize(dim: Dim) -> Dim:
            return dim.substitute(sizes)

        body = self.body.data
        expr = body.expr.rebased(resize, lambda operand, at: sources[position_of(operand)][at])
        type = self.result.type.with_dims(map(resize, self.result.type.shape))
        return Tensor(type, self.result.name_hint or "", body.axes, expr)

    def verify_(self) -> None:
        body, type = self.body.data, self.result.type
        if len(body.axes) != type.rank:
            raise VerifyException(f"there are {len(body.axes)} axes for a rank of {type.rank}")
        if body.expr.dtype is not type.dtype:
            raise VerifyException(
                f"the body gives {body.expr.dtype}, but the type says {type.dtype}"
            )
        verify_reads(body.operands, self.inputs, [body.expr])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = NamedOperands(parser)
        axes, expr = ExprParser(parser, operands.parse).body()
        parser.parse_punctuation(":")
        return cls(operands.values, Body(operands.dtypes, axes, expr), parser.parse_type())

    def print(self, printer: Printer) -> None:
        body = self.body.data
        print_with_operands(printer, self.inputs, lambda name: body.text(name, str))
        printer.print_string(f" : {self.result.type}")


@irdl_op_definition
class ReturnOp(TerminatorOp):
    """Ends a `te.func`."""

    name = "te.return"

    traits = traits_def(HasParent(FuncOp))


TE = Dialect("te", [FuncOp, ComputeOp, SerialOp, ReturnOp], [BodyAttr, ProgramAttr])
