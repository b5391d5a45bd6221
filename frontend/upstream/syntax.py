"""The upstream ops that xDSL lacks, or reads or verifies only in part.

Each has the operands, properties and regions of MLIR's generic form, in which it prints. Its
converter checks it, as it does an op of xDSL's own class in a module that was built in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    TensorType,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.traits import IsTerminator, NoTerminator, OpTrait
from xdsl.utils.hints import isa

from anyshape.frontend.upstream.directives import (
    parse_carried,
    parse_clause,
    parse_indices,
    parse_last_type,
    parse_operands,
    parse_results,
    parse_sizes,
    parse_typed_operands,
    parse_types,
    resolve_carried,
)
from anyshape.frontend.upstream.named_ops import NAMED_OPS

PREDICATES = {
    "arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS,
    "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS,
}
_FLAGS = ("fastmath", "overflow")
_PROMISES = ("exact", "nneg")
_ROUNDINGS = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_TESTS = ("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
_LISTS = ("permutation", "dimensions", "outer_dims_perm", "inner_dims_pos")


class _Op(Operation):
    syntax: ClassVar[Callable[[Any, Parser], Any]]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.syntax(cls, parser)


def _of_booleans(type: Attribute) -> Attribute:
    return TensorType(i1, type.get_shape()) if isa(type, TensorType) else i1


def _elementwise(cls: type[_Op], parser: Parser) -> Operation:
    """`[predicate,] %a, %b flags : [C,] T [to R]`"""
    properties: dict[str, Attribute] = {}
    if cls.name in PREDICATES:
        start, word = parser.pos, parser.parse_optional_identifier_or_str_literal()
        if word not in PREDICATES[cls.name]:
            parser.raise_error(f"expected one of {', '.join(PREDICATES[cls.name])}", start)
        properties["predicate"] = IntegerAttr(PREDICATES[cls.name].index(word), i64)
        parser.parse_punctuation(",")
    start, operands = parser.pos, parse_operands(parser)
    if parser.parse_optional_keyword("to"):
        operands += parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
    while word := parser.parse_optional_keyword_in((*_FLAGS, *_PROMISES, *_ROUNDINGS)):
        if word in _FLAGS:
            parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_identifier)
        elif word in _ROUNDINGS:
            properties["roundingmode"] = IntegerAttr(_ROUNDINGS.index(word), i32)
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    *leading, last = parse_types(parser)
    leading = leading or ([i1] if cls.name == "arith.select" else [])
    types = [*leading, *[last] * (len(operands) - len(leading))]
    result = parser.parse_type() if parser.parse_optional_keyword("to") else last
    return cls.create(
        operands=parser.resolve_operands(operands, types, start),
        result_types=[_of_booleans(last) if cls.name in (*PREDICATES, *_TESTS) else result],
        properties=properties,
        attributes=attributes,
    )


def _structured(cls: type[_Op], parser: Parser) -> Operation:
    """`settings ins(...) outs(...) settings region -> results`"""
    properties: dict[str, Attribute] = {}
    if cls.name == "linalg.generic":
        # Its dictionary is often an alias.
        if not isinstance(traits := parser.parse_attribute(), DictionaryAttr):
            parser.raise_error("expected a dictionary with the indexing maps")
        properties |= traits.data
    _settings(parser, properties)
    inputs, outputs = parse_clause(parser, "ins"), parse_clause(parser, "outs")
    if parser.parse_optional_keyword("attrs"):
        parser.parse_punctuation("=")
        properties |= parser.parse_optional_attr_dict()
    regions = [parser.parse_region()] if cls.name == "linalg.generic" else []
    _settings(parser, properties)
    properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, [len(inputs), len(outputs)])
    results = parse_results(parser) or [y.type for y in outputs if isa(y.type, TensorType)]
    return cls.create(
        operands=[*inputs, *outputs], result_types=results, properties=properties, regions=regions
    )


def _settings(parser: Parser, properties: dict[str, Attribute]) -> None:
    properties |= parser.parse_optional_attr_dict()
    while word := parser.parse_optional_keyword_in((*_LISTS, "indexing_maps", "kind", "dimension")):
        if word == "dimension":
            with parser.in_parens():
                properties[word] = IntegerAttr(parser.parse_integer(), i64)
            continue
        parser.parse_punctuation("=")
        if word in _LISTS:
            axes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            properties[word] = DenseArrayBase.from_list(i64, axes)
        else:
            properties[word] = parser.parse_attribute()
    properties |= parser.parse_optional_attr_dict()


def _with_payload(cls: type[_Op], parser: Parser) -> Operation:
    """`linalg.map` and `linalg.reduce`, whose body is a region or else the name of one op."""
    payload = None
    if parser.parse_optional_punctuation("{"):
        payload = parser.parse_identifier(), parser.parse_optional_attr_dict()
        parser.parse_punctuation("}")
    op = _structured(cls, parser)
    if payload is None:
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _argument(parser)
        )
        op.add_region(parser.parse_region(arguments))
        return op
    block = Block(arg_types=[_element(x.type) for x in op.operands])
    *inputs, so_far = block.args or parser.raise_error("expected operands")
    kind = parser._get_op_by_name(payload[0])  # pyright: ignore[reportPrivateUsage]
    operands = [so_far, *inputs] if cls.name == "linalg.reduce" else inputs
    block.add_op(
        step := kind.create(operands=operands, result_types=[so_far.type], properties=payload[1])
    )
    block.add_op(op_classes()["linalg.yield"].create(operands=step.results))
    op.add_region(Region(block))
    return op


def _argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    argument.location = parser.parse_optional_location()
    return argument


def _element(type: Attribute) -> Attribute:
    return type.element_type if isa(type, TensorType) else type


def _yield(cls: type[_Op], parser: Parser) -> Operation:
    parser.parse_optional_attr_dict()
    return cls.create(operands=parse_typed_operands(parser))


def _loop_index(cls: type[_Op], parser: Parser) -> Operation:
    properties = {"dim": IntegerAttr(parser.parse_integer(), i64)}
    return cls.create(result_types=[parse_last_type(parser)], properties=properties)


def _affine(cls: type[_Op], parser: Parser) -> Operation:
    """`#map(%dims)[%symbols]`"""
    properties = {"map": parser.parse_attribute()}
    operands = parse_indices(parser, parser.Delimiter.PAREN)
    operands += parse_indices(parser, parser.Delimiter.SQUARE)
    parser.parse_optional_attr_dict()
    return cls.create(operands=operands, result_types=[IndexType()], properties=properties)


def _empty(cls: type[_Op], parser: Parser) -> Operation:
    sizes = parse_indices(parser, parser.Delimiter.PAREN)
    return cls.create(operands=sizes, result_types=[parse_last_type(parser)])


def _generate(cls: type[_Op], parser: Parser) -> Operation:
    sizes: list[SSAValue] = []
    while (size := parser.parse_optional_operand(IndexType())) is not None:
        sizes.append(size)
        parser.parse_optional_punctuation(",")
    regions = [parser.parse_region()]
    return cls.create(operands=sizes, regions=regions, result_types=[parse_last_type(parser)])


def _rank(cls: type[_Op], parser: Parser) -> Operation:
    return cls.create(operands=parse_typed_operands(parser), result_types=[IndexType()])


def _reshape(cls: type[_Op], parser: Parser) -> Operation:
    start, operands = parser.pos, [parser.parse_unresolved_operand()]
    operands += parser.parse_op_args_list()
    parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    type = parser.parse_function_type()
    values = parser.resolve_operands(operands, type.inputs.data, start)
    return cls.create(operands=values, result_types=type.outputs.data)


def _expand_shape(cls: type[_Op], parser: Parser) -> Operation:
    source, sizes = parser.parse_unresolved_operand(), list[SSAValue]()
    properties = {"reassociation": parser.parse_attribute()}
    if parser.parse_optional_keyword("output_shape"):
        properties["static_output_shape"] = parse_sizes(parser, sizes)
    operands = [parser.resolve_operand(source, parse_last_type(parser)), *sizes]
    parser.parse_keyword("into")
    return cls.create(operands=operands, result_types=[parser.parse_type()], properties=properties)


def _pad(cls: type[_Op], parser: Parser) -> Operation:
    source, sizes = parser.parse_unresolved_operand(), list[SSAValue]()
    parser.parse_optional_keyword("nofold")
    properties = {
        f"static_{parser.parse_keyword(side)}": parse_sizes(parser, sizes)
        for side in ("low", "high")
    }
    regions = [parser.parse_region()]
    operands = [parser.resolve_operand(source, parse_last_type(parser)), *sizes]
    parser.parse_keyword("to")
    results = [parser.parse_type()]
    return cls.create(
        operands=operands, result_types=results, properties=properties, regions=regions
    )


def _pack(cls: type[_Op], parser: Parser) -> Operation:
    """`%x padding_value(%v : E) settings inner_tiles = [4, %n] into %y : X -> Y`"""
    source, tiles = parser.parse_unresolved_operand(), list[SSAValue]()
    padding, properties = parse_clause(parser, "padding_value"), dict[str, Attribute]()
    _settings(parser, properties)
    parser.parse_keyword("inner_tiles")
    parser.parse_punctuation("=")
    properties["static_inner_tiles"] = parse_sizes(parser, tiles)
    parser.parse_keyword("into")
    destination = parser.parse_unresolved_operand()
    first = parser.resolve_operand(source, parse_last_type(parser))
    parser.parse_punctuation("->")
    second = parser.resolve_operand(destination, parser.parse_type())
    operands = [first, second, *padding, *tiles]
    return cls.create(operands=operands, result_types=[second.type], properties=properties)


def _forall(cls: type[_Op], parser: Parser) -> Operation:
    """`(%i) in (%n) shared_outs(%o = %x) -> (T) {`, or with `(%i) = (0) to (%n) step (2)`."""
    paren, bounds = parser.Delimiter.PAREN, list[SSAValue]()
    indices = parser.parse_comma_separated_list(
        paren, lambda: parser.parse_argument(expect_type=False)
    )
    properties: dict[str, Attribute] = {
        "staticLowerBound": DenseArrayBase.from_list(i64, [0] * len(indices)),
        "staticStep": DenseArrayBase.from_list(i64, [1] * len(indices)),
    }
    clauses = {"in": "UpperBound", "=": "LowerBound", "to": "UpperBound", "step": "Step"}
    for word, name in clauses.items():
        if parser.parse_optional_characters(word):
            properties[f"static{name}"] = parse_sizes(parser, bounds, paren)
    carried = parse_carried(parser) if parser.parse_optional_keyword("shared_outs") else []
    arguments, initial = resolve_carried(parser, carried, parse_results(parser))
    body = parser.parse_region([*(index.resolve(IndexType()) for index in indices), *arguments])
    parser.parse_optional_attr_dict()
    types = [value.type for value in initial]
    return cls.create(
        operands=[*bounds, *initial], result_types=types, properties=properties, regions=[body]
    )


def _in_parallel(cls: type[_Op], parser: Parser) -> Operation:
    return cls.create(regions=[parser.parse_region([])])


def _parallel_insert_slice(cls: type[_Op], parser: Parser) -> Operation:
    source, sizes = parser.parse_unresolved_operand(), list[SSAValue]()
    parser.parse_keyword("into")
    destination = parser.parse_unresolved_operand()
    properties = {
        f"static_{name}": parse_sizes(parser, sizes) for name in ("offsets", "sizes", "strides")
    }
    first = parser.resolve_operand(source, parse_last_type(parser))
    parser.parse_keyword("into")
    second = parser.resolve_operand(destination, parser.parse_type())
    return cls.create(operands=[first, second, *sizes], properties=properties)


_ARITH = (
    *("cmpi", "cmpf", "select", "remf", "divsi", "divui", "shrsi", "shrui", "bitcast"),
    *("index_cast", "index_castui", "extsi", "extui", "trunci", "extf", "truncf"),
    *("sitofp", "uitofp", "fptosi", "fptoui"),
)
_SYNTAX: dict[str, Callable[[type[_Op], Parser], Operation]] = {
    **{f"arith.{name}": _elementwise for name in _ARITH},
    **dict.fromkeys((*_TESTS, "math.erfc", "math.clampf", "tensor.bitcast"), _elementwise),
    **{f"linalg.{name}": _structured for name in NAMED_OPS},
    **{f"linalg.{name}": _structured for name in ("generic", "transpose", "broadcast", "softmax")},
    **dict.fromkeys(("linalg.map", "linalg.reduce"), _with_payload),
    **dict.fromkeys(("linalg.yield", "tensor.yield"), _yield),
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _affine),
    "linalg.index": _loop_index,
    "tensor.empty": _empty,
    "tensor.generate": _generate,
    "tensor.rank": _rank,
    "tensor.reshape": _reshape,
    "tensor.expand_shape": _expand_shape,
    "tensor.pad": _pad,
    **dict.fromkeys(("linalg.pack", "linalg.unpack", "tensor.pack", "tensor.unpack"), _pack),
    "scf.forall": _forall,
    "scf.forall.in_parallel": _in_parallel,
    "tensor.parallel_insert_slice": _parallel_insert_slice,
}

_TRAITS: dict[str, list[OpTrait]] = {
    "linalg.yield": [IsTerminator()],
    "tensor.yield": [IsTerminator()],
    "scf.forall.in_parallel": [IsTerminator(), NoTerminator()],
}


@cache
def op_classes() -> dict[str, type[Operation]]:
    def op_class(name: str) -> type[Operation]:
        traits = traits_def(*_TRAITS.get(name, ()))
        return type(
            name, (_Op,), {"name": name, "syntax": staticmethod(_SYNTAX[name]), "traits": traits}
        )

    return {name: op_class(name) for name in _SYNTAX}
