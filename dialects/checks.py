"""Checks that are made at run time, and their messages.

Below `relax`, a message is a template. `{3}` stands for a value: that of slot 3 on the shape heap,
or of operand 3 in a kernel. Braces in the text itself are doubled.
"""

from __future__ import annotations

from collections.abc import Sequence
from string import Formatter
from typing import Self

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import IRDLOperation, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Condition, ConditionsAttr


class SizeCheckOp(IRDLOperation):
    """`n <= 512 and n mod 8 == 0, "message"`"""

    conditions = prop_def(ConditionsAttr)
    message = prop_def(StringAttr)

    def __init__(self, conditions: Sequence[Condition], message: str) -> None:
        attribute = ConditionsAttr(tuple(conditions))
        super().__init__(properties={"conditions": attribute, "message": StringAttr(message)})

    def verify_(self) -> None:
        if not self.conditions.data:
            raise VerifyException("there is nothing to check")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        conditions = ConditionsAttr.parse_infix(parser)
        parser.parse_punctuation(",")
        return cls(conditions.data, parser.parse_str_literal())

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.conditions.infix}, ")
        printer.print_attribute(self.message)


def escape(text: str) -> str:
    """`text` as a template that stands for itself."""
    return text.replace("{", "{{").replace("}", "}}")


def template_fields(template: str, *names: str) -> list[int]:
    """The numbered values that `template` shows. It may also use the fields called `names`."""
    try:
        parts = list(Formatter().parse(template))
        if not any(style or conversion for _, _, style, conversion in parts):
            return [int(f) for _, f, _, _ in parts if f is not None and f not in names]
    except ValueError:
        pass
    raise VerifyException(f"{template!r} is not a message template")
