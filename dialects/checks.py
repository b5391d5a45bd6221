"""Checks that are made at run time, and their messages.

Below `relax`, a message is a template. `{3}` stands for a value: that of slot 3 on the shape heap,
or of operand 3 in a kernel. Braces in the text itself are doubled.
"""

from __future__ import annotations

from string import Formatter

from xdsl.irdl import IRDLOperation, prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import ConditionsAttr


class SizeCheckOp(IRDLOperation):
    """`n <= 512 and n mod 8 == 0`, followed by a message in the subclass's own form."""

    conditions = prop_def(ConditionsAttr)

    def verify_(self) -> None:
        if not self.conditions.data:
            raise VerifyException("there is nothing to check")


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
