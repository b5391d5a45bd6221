"""The base of the ops that one graph of `te` stages cannot define."""

from __future__ import annotations

from typing import Protocol

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.relax.tensor_op import TensorOp
from anyshape.dialects.types import TensorType


class Steps(Protocol):
    """What a definition can do besides `te.compute`. Each step is at least one op."""

    def flattened(self, x: te.Tensor) -> te.Tensor: ...

    def run(self, routine: te.Routine) -> list[te.Tensor]:
        """The routine's arrays, as it leaves them."""
        ...

    def bind(self, size: Dim, count: te.Tensor) -> None:
        """Matches `size` against the one element of `count`."""
        ...


class SteppedOp(TensorOp):
    def define_in_steps(self, steps: Steps, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        raise NotImplementedError
