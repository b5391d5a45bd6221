"""Names a kernel for what it computes, as in `attention`, `layer_norm` or `matmul_gelu`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from anyshape.analysis.attention import find_attention
from anyshape.analysis.idioms.activations import ACTIVATIONS, find_activation
from anyshape.analysis.idioms.products import find_product
from anyshape.analysis.idioms.reader import Reader
from anyshape.analysis.idioms.rows import find_log_softmax, find_norm, find_softmax
from anyshape.dialects import te
from anyshape.dialects.names import stem_of

_MOST_WORDS = 3
_ARITHMETIC = ("add", "sub", "mul", "div")
_OF_ROWS = ("attention", "softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm")
_RESERVED = {*_OF_ROWS, *ACTIVATIONS} - {"clip"}
"""A stage's own name is not believed if it is one of these: it may be only the last step."""


class _Rank(IntEnum):
    MAIN = auto()
    """A product, a softmax or a norm."""
    ACTIVATION = auto()
    STEP = auto()
    DETAIL = auto()
    """A scale, a bias, a cast or a move, which goes without saying beside a main step."""


@dataclass(frozen=True)
class _Word:
    text: str
    rank: _Rank


def kernel_name(output: te.Tensor) -> str:
    """Gives a stem for the kernel that computes `output` from placeholders."""
    if find_attention(output) is not None:
        return "attention"
    words = _words(output)
    if any(word.rank is _Rank.MAIN for word in words):
        words = [word for word in words if word.rank is not _Rank.DETAIL]
    # Idioms come first, and other steps fill what room is left.
    by_rank = sorted(words, key=lambda word: min(word.rank, _Rank.STEP))
    chosen = list(dict.fromkeys(word.text for word in by_rank))[:_MOST_WORDS]
    return "_".join(dict.fromkeys(w.text for w in words if w.text in chosen)) or "kernel"


def _words(output: te.Tensor) -> list[_Word]:
    """Lists the steps in order. A stage that lies inside an idiom is never reached."""
    reached, found = {output}, dict[te.Tensor, list[_Word]]()
    for stage in reversed(te.stages_of([output])):
        if stage in reached:
            found[stage] = _steps_of(stage, reached)
    has_main_step = any(word.rank is _Rank.MAIN for steps in found.values() for word in steps)
    return [
        word
        for stage, steps in reversed(found.items())
        for word in _summary(stage, steps, has_main_step)
        if word.text
    ]


def _steps_of(stage: te.Tensor, reached: set[te.Tensor]) -> list[_Word]:
    """Lists a body's idioms and other operations, and adds what those read to `reached`."""
    reader = Reader(stage)
    steps, pending, seen = list[_Word](), [reader.body], set[te.Expr]()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, te.Load):
            reached.add(te.source_of(node))
        word, inputs = _step(node, reader)
        steps += [word] if word else []
        pending += inputs
    return steps[::-1]


def _step(node: te.Expr, reader: Reader) -> tuple[_Word | None, Sequence[te.Expr]]:
    """Gives the word for a node, and the expressions that the word does not account for."""
    match node:
        case te.Reduce(reducer=reducer):
            if idiom := find_product(node, reader):
                return _Word(idiom.name, _Rank.MAIN), idiom.inputs
            return _Word(reducer, _Rank.STEP), node.children
        case te.Call(primitive, args):
            for find in (find_norm, find_softmax, find_log_softmax):
                if idiom := find(node, reader):
                    return _Word(idiom.name, _Rank.MAIN), idiom.inputs
            if idiom := find_activation(node, reader):
                # On integers it is more likely the clamp of an index, and no landmark.
                rank = _Rank.ACTIVATION if node.dtype.is_float else _Rank.STEP
                return _Word(idiom.name, rank), idiom.inputs
            is_detail = primitive in _ARITHMETIC and any(map(reader.is_parameter, args))
            return _Word(primitive, _Rank.DETAIL if is_detail else _Rank.STEP), args
        case te.Lookup(axis=axis, position=position, element=element):
            gathers = any(axis in load.axes for load in element.loads)
            return _Word("gather", _Rank.STEP) if gathers else None, [*position.loads, element]
        case _:
            return None, node.children


def _summary(stage: te.Tensor, steps: list[_Word], has_main_step: bool) -> list[_Word]:
    """Uses the steps where they say it all. The stage's own name sums up any other mixture."""
    stem, ranks = stem_of(stage.name), {step.rank for step in steps}
    if stem == "conv":
        # With a window of one element, only the name tells it from a matrix product.
        steps = [replace(step, text=stem) if step.text == "matmul" else step for step in steps]
    is_one_operation = len(steps) == 1 and steps[0].text in _ARITHMETIC
    if (
        _Rank.MAIN in ranks
        or ranks == {_Rank.ACTIVATION}
        or stem in _RESERVED
        or (has_main_step and is_one_operation)
    ):
        return steps
    return [_Word(stem, _Rank.DETAIL if ranks <= {_Rank.DETAIL} else _Rank.STEP)]
