"""Binary search in each row of a batch."""

from __future__ import annotations

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import call
from anyshape.dialects.te.lookups import take
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.value import Value


def bisect(rows: Value, x: Value, *, right: bool = False) -> Value:
    """Finds where each of `x` belongs in its own sorted row, or in the only one.

    It probes the places that Python's `bisect` does, and so agrees with that and with PyTorch even
    on a row that is not sorted. `sorting.searchsorted` is faster.
    """
    batch = x.shape[:-1] if len(rows.shape) > 1 else ()
    table, sought = shaped("the sorted values", rows, [*batch, None]), build.tensor(x)
    routine = te.Routine("bisect")
    found = routine.array("found", TensorType.of(sought.shape, DType.i64))
    with routine.parallel(*sought.shape) as at:
        low, high = routine.scalar("low"), routine.scalar("high", te.Index(table.shape[-1]))
        with routine.as_long_as(call("lt", low.value, high.value)):
            middle = routine.scalar("middle", call("shr", low.value + high.value, 1)).value
            entry = routine.scalar("entry", take(table, [*at[: len(batch)], middle])).value
            is_below = call("lt" if right else "le", sought[at], entry)
            high.value = call("select", is_below, middle, high.value)
            low.value = call("select", is_below, low.value, middle + 1)
        found[at] = low.value
    return build.run(routine)[0]
