"""Where in the user's source a node comes from, and the error for what is not supported."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx

from anyshape.runtime.errors import CompileError

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n(?! *File ") *(.*))?')
_TORCH = Path(str(torch.__file__)).parent
_MOST_PLACES = 3


class UnsupportedError(Exception):
    """An op, or a type, has no counterpart here. The text says why, if the op's name does not."""


class Place(NamedTuple):
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": {self.code}" if self.code else "")


def place_in(meta: Mapping[str, Any]) -> Place | None:
    """Reads a node's `meta` for the innermost line outside of torch, or else the innermost."""
    frames = _FRAME.findall(meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not Path(frame[0]).is_relative_to(_TORCH)]
    if not frames:
        return None
    file, line, code = (outside or frames)[-1]
    return Place(file, int(line), code.strip())


def name_of(node: fx.Node) -> str:
    """Spells a node's op as torch does, or else the input that it is."""
    if node.op != "call_function":
        return f"the input {node.name}"
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target).removesuffix(".default")
    return getattr(node.target, "__name__", str(node.target))


def unsupported_error(found: Iterable[tuple[fx.Node, str]]) -> CompileError:
    """Makes one error of all the nodes, each of which comes with a reason or an empty text."""
    places: dict[str, dict[str, None]] = {}
    for node, reason in found:
        what = name_of(node) + (f" ({reason})" if reason else "")
        place = place_in(node.meta)
        places.setdefault(what, {})[str(place) if place else f"the node {node.name}"] = None
    lines = ["the program has ops or types that are not supported:"]
    for what, where in places.items():
        lines += [f"  {what}", *(f"    at {place}" for place in list(where)[:_MOST_PLACES])]
        if len(where) > _MOST_PLACES:
            lines.append(f"    and at {len(where) - _MOST_PLACES} more lines")
    return CompileError("\n".join(lines))
