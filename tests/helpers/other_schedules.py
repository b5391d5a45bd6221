"""Runs another processor's schedules on this one, whose vectors LLVM splits or joins to suit.

That tests the tiles, the layouts and the tails, and not the other processor's instructions.
"""

from contextlib import contextmanager
from dataclasses import astuple
from unittest import mock

from anyshape.lowering.target import Target

_WHAT_SCHEDULES_ASK = "vector_bytes vector_registers byte_dot has_byte_pairs fast_byte_bits"


@contextmanager
def schedules_of(cpu):
    answers = {name: getattr(Target.named(cpu), name) for name in _WHAT_SCHEDULES_ASK.split()}
    target = type("Pretended", (Target,), answers)(*astuple(Target.host()))
    with mock.patch.object(Target, "host", lambda: target):
        yield
