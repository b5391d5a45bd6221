"""What the functions of all levels have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Self, TypeVar

from xdsl.dialects.builtin import (
    ArrayAttr,
    FunctionType,
    ModuleOp,
    StringAttr,
    SymbolNameConstraint,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, region_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    NoMemoryEffect,
    SymbolOpInterface,
)
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.interning import Nominal

_FunctionT = TypeVar("_FunctionT", bound="FunctionOp")


class FunctionOp(IRDLOperation, metaclass=Nominal):
    """`@name(%a: A, %b: B) -> R clauses attributes {...} { ... }`"""

    ALWAYS_PRIVATE: ClassVar[bool] = True

    sym_name = prop_def(SymbolNameConstraint())
    function_type = prop_def(FunctionType)
    body = region_def("single_block")

    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface(), HasParent(ModuleOp))

    @classmethod
    def of(
        cls, name: str, block: Block, results: Sequence[Attribute] = (), **properties: Attribute
    ) -> Self:
        properties["sym_name"] = StringAttr(name)
        properties["function_type"] = FunctionType.from_lists(block.arg_types, results)
        return cls.create(properties=properties, regions=[Region(block)])

    @property
    def symbol(self) -> str:
        return self.sym_name.data

    @property
    def block(self) -> Block:
        return self.regions[0].block

    @property
    def args(self) -> tuple[BlockArgument, ...]:
        return self.block.args

    @property
    def outputs(self) -> tuple[Attribute, ...]:
        return self.function_type.outputs.data

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        if region_first:
            return super().walk(reverse=reverse, region_first=True)
        return parents_first(self, reverse)

    def set_signature(self, results: Sequence[Attribute]) -> None:
        self.function_type = FunctionType.from_lists(self.block.arg_types, results)

    def verify_(self) -> None:
        if tuple(self.block.arg_types) != self.function_type.inputs.data:
            raise VerifyException("the body's arguments differ from the function's type")

    @classmethod
    def parse_clauses(
        cls, parser: Parser, arguments: list[Parser.Argument]
    ) -> dict[str, Attribute]:
        """Reads the properties that a subclass writes after the signature."""
        return {}

    def print_clauses(self, printer: Printer) -> None:
        pass

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_argument(parser)
        )
        results = parse_result_types(parser)
        properties = cls.parse_clauses(parser, arguments)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        region = parser.parse_region(arguments)
        if len(region.blocks) != 1:
            parser.raise_error("a function's body is one block")
        op = cls.of(name, region.detach_block(0), results, **properties)
        op.attributes |= attributes.data if attributes else {}
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name)
        with printer.in_parens():
            printer.print_list(self.args, printer.print_block_argument)
        print_result_types(printer, self.outputs)
        self.print_clauses(printer)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        print_body(printer, self.body)


class TerminatorOp(IRDLOperation, metaclass=Nominal):
    """`%a, %b : A, B`"""

    values = var_operand_def()

    traits = traits_def(IsTerminator(), NoMemoryEffect())
    assembly_format = "attr-dict ($values^ `:` type($values))?"

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        Operation.__init__(self, operands=values)


def terminator(block: Block, kind: type[TerminatorOp] = TerminatorOp) -> TerminatorOp:
    if not isinstance(block.last_op, kind):
        raise VerifyException(f"the block must end with {getattr(kind, 'name', 'a terminator')}")
    return block.last_op


def functions(module: ModuleOp, kind: type[_FunctionT]) -> dict[str, _FunctionT]:
    """A symbol table. xDSL's own lookup scans the module for every call."""
    return {op.symbol: op for op in module.ops if isinstance(op, kind)}


def module_of(op: Operation) -> ModuleOp:
    while not isinstance(op, ModuleOp):
        parent = op.parent_op()
        if parent is None:
            raise VerifyException(f"{op.name} is not in a module")
        op = parent
    return op


def blocks_of(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def parents_first(holder: Operation, reverse: bool = False) -> Iterator[Operation]:
    """xDSL's walk, but without three generators for each op."""
    yield holder
    for block in blocks_of(holder)[:: -1 if reverse else 1]:
        op = block.last_op if reverse else block.first_op
        while op is not None:
            # The caller may erase the op that it is given.
            following = op.prev_op if reverse else op.next_op
            if op.regions:
                yield from parents_first(op, reverse)
            else:
                yield op
            op = following


def values_defined_by(op: Operation) -> list[SSAValue]:
    if not op.regions:
        return list(op.results)
    return [*op.results, *(arg for block in blocks_of(op) for arg in block.args)]


def strings(texts: Iterable[str]) -> ArrayAttr[StringAttr]:
    return ArrayAttr(StringAttr(text) for text in texts)


def parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    argument.location = parser.parse_optional_location()
    return argument


def parse_result_types(parser: Parser) -> list[Attribute]:
    if not parser.parse_optional_punctuation("->"):
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else list(types)


def print_result_types(printer: Printer, types: Sequence[Attribute]) -> None:
    if types:
        printer.print_string(" -> ")
        with printer.delimited(*(("", "") if len(types) == 1 else "()")):
            printer.print_list(types, printer.print_attribute)


def print_body(printer: Printer, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False, print_empty_block=False)


def parse_value(parser: Parser) -> SSAValue:
    """An operand whose type is not repeated in the text, and so is defined above."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is used before it is defined", operand.span)
    return values[operand.index]
