"""Reads MLIR text, recording where each op stands in it."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.ir import AttributeInvT, Operation, SSAValue
from xdsl.parser import UnresolvedOperand
from xdsl.utils.exceptions import ParseError, VerifyException

from anyshape.dialects import relax
from anyshape.dialects.lexer import TextParser
from anyshape.dialects.registry import DIALECTS
from anyshape.frontend.text import name_of
from anyshape.runtime.errors import CompileError

_MOST_REPEATS = 1_000_000
_OUR_DIALECTS = {dialect.name for dialect in DIALECTS}
_LOCATION_ALIAS = re.compile(r"^#loc\d* = loc\(", re.MULTILINE)
_OP_NAME = re.compile(r'^\s*(?:%[^=\n]*=\s*)?"?([A-Za-z_]\w*\.[\w.]+)', re.MULTILINE)


def parse_mlir(
    context: Context,
    text: str,
    path: Path | None,
    first_line: int = 0,
    implicit_module: bool = True,
) -> ModuleOp:
    """Raises xDSL's `ParseError`. A constant's file is found relative to `path`."""
    parser = _LocatingParser(context, text, name_of(path), first_line)
    if parser.pos == len(text):
        parser.raise_error("the text holds no program")
    module = parser.parse_module(implicit_module)
    if path is None:
        return module
    for op in module.walk():
        if isinstance(op, relax.ConstantOp) and isinstance(op.value, relax.FileAttr):
            found = path.absolute().parent / op.value.data.path
            op.value = relax.FileAttr(replace(op.value.data, path=str(found)))
    return module


class _LocatingParser(TextParser):
    def __init__(self, context: Context, text: str, name: str, first_line: int) -> None:
        super().__init__(context, text, name)
        self._text, self._file, self._first_line = text, StringAttr(name), first_line
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._in_dataflow: set[str] = set()
        """The names that dataflow blocks have defined, for a better error."""
        self._aliases_read: dict[int, int] = {}
        """From the start of each to its end."""

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        """mlir-opt defines the aliases of locations below their uses, so they are read first."""
        start = self.pos
        for match in _LOCATION_ALIAS.finditer(self._text):
            self._resume_from(match.start())
            self._parse_alias_def()
            self._aliases_read[match.start()] = self.pos
        self._resume_from(start)
        return super().parse_module(allow_implicit_module)

    def _parse_alias_def(self) -> None:
        if self.pos in self._aliases_read:
            self._resume_from(self._aliases_read[self.pos])
        else:
            with self._located():
                super()._parse_alias_def()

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
        return op

    def _parse_dense_literal_type(self) -> Any:
        """xDSL goes on to write out every element, even if the text gives one for all."""
        start, type = self.pos, super()._parse_dense_literal_type()
        if math.prod(type.get_shape()) > max(len(self._text), _MOST_REPEATS):
            self.raise_error(f"dense repeats a number at most {_MOST_REPEATS:,} times", start)
        return type

    def _ends_with_location(self) -> bool:
        return self._text[max(self.pos - 256, 0) : self.pos].rstrip().endswith("loc(unknown)")

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name, dialects = operand.operand_name, self._parser_state.dialect_stack
        # scf counts as ours inside our ops, whose loops and branches it writes.
        writers = dialects if dialects[-1] == "scf" else dialects[-1:]
        if name not in self.ssa_values and not _OUR_DIALECTS.isdisjoint(writers):
            if name in self._in_dataflow:
                self.raise_error(
                    f"%{name} is used outside its dataflow block, which only outputs leave",
                    operand.span,
                )
            self.raise_error(f"%{name} is used before it is defined", operand.span)
        return super().resolve_operand(operand, type)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        try:
            return super()._get_op_by_name(name)
        except ParseError:
            unknown = {name: self.pos} | {
                match[1]: match.start(1)
                for match in reversed(list(_OP_NAME.finditer(self._text)))
                if self.ctx.get_optional_op(match[1]) is None
            }
            places = sorted((bisect_right(self._line_starts, at), op) for op, at in unknown.items())
            listed = ", ".join(f"{op} (line {line + self._first_line})" for line, op in places)
            self.raise_error(f"unsupported ops: {listed}", unknown[name], unknown[name] + len(name))
