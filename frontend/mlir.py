"""Reads MLIR text, recording where each op stands in it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import (
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import AttributeInvT, BlockArgument, Operation, SSAValue
from xdsl.parser import UnresolvedOperand
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Span

from anyshape.dialects import relax
from anyshape.dialects.function import strings
from anyshape.dialects.registry import DIALECTS
from anyshape.frontend.text import name_of
from anyshape.frontend.upstream.literals import KEYWORD_ATTRIBUTES, LiteralParser
from anyshape.frontend.upstream.scf_syntax import SCF_SYNTAX
from anyshape.runtime.errors import CompileError

_UPSTREAM = ("func", "tensor", "linalg", "arith", "math", "cf", "affine")
_OUR_DIALECTS = {dialect.name for dialect in DIALECTS}
_LOCATION_ALIAS = re.compile(r"#[\w$.-]+[ \t]*=[ \t]*loc\(")
_OP_NAME = re.compile(r'^\s*(?:%[^=\n]*=\s*)?"?([A-Za-z_]\w*\.[\w.]+)', re.MULTILINE)


def parse_mlir(
    context: Context,
    text: str,
    path: Path | None,
    first_line: int = 0,
    implicit_module: bool = True,
) -> ModuleOp:
    """Raises xDSL's `ParseError`. A constant's file is found relative to `path`."""
    _register_upstream(context)
    parser = _LocatingParser(context, text, name_of(path), first_line)
    if parser.pos == len(text):
        parser.raise_error("the text holds no program")
    try:
        module = parser.parse_module(implicit_module)
    except ParseError as error:
        # A type of another dialect often comes ahead of its first op.
        if "not registered" in error.msg:
            parser.refuse_unknown_ops()
        raise
    if path is None:
        return module
    for op in module.walk():
        if isinstance(op, relax.ConstantOp) and isinstance(op.value, relax.FileAttr):
            found = path.absolute().parent / op.value.data.path
            op.value = relax.FileAttr(replace(op.value.data, path=str(found)))
    return module


def _register_upstream(context: Context) -> None:
    for name in set(_UPSTREAM).difference(context.registered_dialect_names):
        context.register_dialect(name, get_all_dialects()[name])
    for attribute in set(KEYWORD_ATTRIBUTES).difference(context.loaded_attrs):
        context.load_attr_or_type(attribute)


def _upstream_op(name: str) -> type[Operation] | None:
    """Our own definition of an upstream op. Other text does not pay for importing these."""
    if name.partition(".")[0] not in (*_UPSTREAM, "scf"):
        return None
    from anyshape.frontend.upstream.syntax import op_classes

    return op_classes().get(name)


class _LocatingParser(LiteralParser):
    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        super().__init__(context, text, name)
        self._text, self._file, self._first_line = text, StringAttr(name), first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._in_dataflow: set[str] = set()
        """The names that dataflow blocks have defined, for a better error."""
        self._aliases_read: dict[int, int] = {}
        """From the start of each to its end."""
        self._spellings: dict[SSAValue, str] = {}
        """The names of block arguments such as `%x_1`, whose hints xDSL cuts short."""

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        """mlir-opt defines the aliases of locations below their uses, so they are read first."""
        start = self.pos
        for match in _LOCATION_ALIAS.finditer(self._text):
            at = match.start()
            line_start = self._line_starts[bisect_right(self._line_starts, at) - 1]
            if not self._text[line_start:at].strip():
                self._resume_from(at)
                self._parse_alias_def()
                self._aliases_read[at] = self.pos
        self._resume_from(start)
        return super().parse_module(allow_implicit_module)

    def _parse_alias_def(self) -> None:
        if self.pos in self._aliases_read:
            self._resume_from(self._aliases_read[self.pos])
        else:
            with self._located():
                super()._parse_alias_def()

    def _parse_location(self) -> LocationAttr:
        """Also reads what xDSL does not: a range, of which the start is kept, and `fused<...>`."""
        start = self.pos
        if self.parse_optional_keyword("fused"):
            if self.parse_optional_punctuation("<"):
                self.parse_attribute()
                self.parse_punctuation(">")
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return FusedLoc(tuple(parts), NoneAttr())
        file = self.parse_optional_str_literal()
        if file is None or not self.parse_optional_punctuation(":"):
            self._resume_from(start)
            return super()._parse_location()
        line = self.parse_integer(False, False)
        column = self.parse_integer(False, False) if self.parse_optional_punctuation(":") else 0
        if self.parse_optional_keyword("to"):
            self.parse_optional_integer(False, False)
            self.parse_punctuation(":")
            self.parse_integer(False, False)
        return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))

    @contextmanager
    def _located(self) -> Generator[None]:
        """Attributes are verified as they are made, by code that does not know where it is."""
        start = self.pos
        try:
            yield
        except (VerifyException, CompileError, ValueError, OverflowError) as error:
            self.raise_error(str(error), start)

    def parse_operation(self) -> Operation:
        start = self.pos
        with self._located():
            op = super().parse_operation()
        # A printed `loc(unknown)` stays unknown, so that a pipe changes nothing.
        if isinstance(op.location, UnknownLoc) and not self._ends_with_location():
            line = bisect_right(self._line_starts, start)
            column = start - self._line_starts[line - 1] + 1
            op.location = FileLineColLoc(
                self._file, IntAttr(line + self._first_line), IntAttr(column)
            )
        if isinstance(op, relax.DataflowOp):
            self._in_dataflow |= {
                v.name_hint or "" for inner in op.body.walk() for v in inner.results
            }
        if op.name == "func.func":
            self._keep_parameter_names(op)
        return op

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        for value in values:
            if isinstance(value, BlockArgument) and value.name_hint not in (None, name):
                self._spellings[value] = name

    def _keep_parameter_names(self, function: Operation) -> None:
        entries = (region.first_block for region in function.regions)
        parameters = [x for block in entries if block for x in block.args]
        if not self._spellings.keys().isdisjoint(parameters):
            names = (self._spellings.get(x) or x.name_hint or f"arg{x.index}" for x in parameters)
            function.attributes.setdefault("anyshape.inputs", strings(names))

    def _ends_with_location(self) -> bool:
        return self._text[max(self.pos - 256, 0) : self.pos].rstrip().endswith("loc(unknown)")

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name, dialects = operand.operand_name, self._parser_state.dialect_stack
        # scf counts as ours inside our ops, whose loops and branches it writes.
        writers = dialects if dialects[-1] == "scf" else dialects[-1:]
        is_ordered = "func" in dialects or not _OUR_DIALECTS.isdisjoint(writers)
        if name not in self.ssa_values and is_ordered:
            if name in self._in_dataflow:
                self.raise_error(
                    f"%{name} is used outside its dataflow block, which only outputs leave",
                    operand.span,
                )
            self.raise_error(f"%{name} is used before it is defined", operand.span)
        return super().resolve_operand(operand, type)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if name in SCF_SYNTAX and "func" in self._parser_state.dialect_stack:
            return SCF_SYNTAX[name]
        try:
            return _upstream_op(name) or super()._get_op_by_name(name)
        except ParseError:
            self.refuse_unknown_ops({name: self.pos})
            raise

    def refuse_unknown_ops(self, found: dict[str, int] | None = None) -> None:
        """Raises one error for all the ops in the text that cannot be compiled, if any."""
        from anyshape.frontend.upstream.functions import is_supported

        def is_known(name: str) -> bool:
            if name.partition(".")[0] in _UPSTREAM or _upstream_op(name):
                return is_supported(name)
            return self.ctx.get_optional_op(name) is not None

        matches = reversed(list(_OP_NAME.finditer(self._text)))
        unknown = (found or {}) | {m[1]: m.start(1) for m in matches if not is_known(m[1])}
        places = sorted((at, name) for name, at in unknown.items())
        lines = ((bisect_right(self._line_starts, at) + self._first_line, op) for at, op in places)
        if listed := ", ".join(f"{op} (line {line})" for line, op in lines):
            at, name = places[0]
            self.raise_error(f"unsupported ops: {listed}", at, at + len(name))
