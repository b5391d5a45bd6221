"""A copy of a tensor in which the elements that NumPy's indexing selects are changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.lookups import Position, checked_index
from anyshape.library.broadcasting import broadcast_reader, broadcast_readers
from anyshape.library.builder import build
from anyshape.library.manipulation import squeeze
from anyshape.library.subtensors import Range
from anyshape.library.value import Value

Entry: TypeAlias = Range | Dim | Value | None
"""A range or an index that lies within its axis, indices that are checked, or a new axis."""

_ON_BOOLEANS = {"add": "or", "mul": "and"}


def combined(primitive: str | None, old: te.Expr, new: te.Expr) -> te.Expr:
    """Gives what an update leaves of an element. Without a `primitive`, that is the new one."""
    if primitive is None:
        return new
    on_booleans = _ON_BOOLEANS.get(primitive, primitive)
    return te.call(on_booleans if old.dtype is DType.i1 else primitive, old, new)


def updated(
    x: Value,
    entries: Sequence[Entry],
    first: int,
    new: Value,
    primitive: str | None = None,
    *,
    wraps: bool = True,
) -> Value:
    """Writes `new` to the selected elements in order, or combines it with them by a `primitive`.

    The tensors of indices broadcast, and their common axes start at `first` in the selection, to
    which `new` broadcasts. If it `wraps`, a negative one counts from the end.
    """
    own = [entry for entry in entries if entry is not None]
    listed = {axis: entry for axis, entry in enumerate(own) if isinstance(entry, Value)}
    common, readers = broadcast_readers(*listed.values()) if listed else ((), [])
    kept = [entry for entry in entries if isinstance(entry, Range | None)]
    counts = [Dim.of(1) if entry is None else entry.count for entry in kept]
    shape = [*counts[:first], *common, *counts[first:]]
    if (surplus := len(new.shape) - len(shape)) > 0:
        new = squeeze(new, range(surplus))
    read = broadcast_reader("the update", new, shape)
    # Only a result of the very type of `x` can take its place in memory.
    build.stand_ins[source := te.placeholder(x.type)] = x
    routine = te.Routine("update")
    y = routine.copy("y", source)
    with routine.parallel(*counts[:first]) as outer, routine.loop(*common) as at:
        places = {
            axis: routine.scalar("place", checked_index(index(at), x.shape[axis], wraps)).value
            for axis, index in zip(listed, readers, strict=True)
        }
        with routine.parallel(*counts[first:]) as inner:
            steps = zip(kept, (*outer, *inner), strict=True)
            swept = (entry.at(step) for entry, step in steps if entry is not None)
            position = tuple[Position, ...](
                entry if isinstance(entry, Dim) else places[axis] if axis in places else next(swept)
                for axis, entry in enumerate(own)
            )
            y[position] = combined(primitive, y[position], read([*outer, *at, *inner]))
    return build.run(routine)[0]
