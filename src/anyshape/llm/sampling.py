"""Chooses the next token from the logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from anyshape import InputError
from anyshape.llm.decoders import Logits
from anyshape.llm.settings import Settings
from anyshape.runtime.errors import checked_integer


class Sampling(TypedDict, total=False):
    """How a token is chosen. What is left out or None is as the model's own files say."""

    temperature: float | None
    """Divides the logits. With 0, the likeliest token is taken."""
    top_k: int | None
    """Only so many of the likeliest tokens are drawn from. 0 is all."""
    top_p: float | None
    """Of those, only the fewest whose probabilities add up to this."""
    min_p: float | None
    """Of those, only the ones that are at least this many times as likely as the likeliest."""
    repetition_penalty: float | None
    """Above 1, tokens that the sequence already has become less likely."""
    seed: int | None
    """By default, a different one each time."""


def default_sampling(settings: Settings) -> Sampling:
    """Reads what a model's authors recommend. With no advice, the likeliest token is taken."""
    penalty = settings.number("repetition_penalty", 1) or 1
    if not settings.flag("do_sample"):
        return {"repetition_penalty": penalty}
    # Authors leave out whatever equals transformers' default, and its top_k is 50.
    return {
        "repetition_penalty": penalty,
        "temperature": settings.number("temperature", 1),
        "top_k": max(settings.integer("top_k", 50, least=-1), 0),
        "top_p": settings.number("top_p", 1),
        "min_p": settings.number("min_p", 0),
    }


class Sampler:
    """Draws the tokens of one reply. It never sorts the whole vocabulary for a peaked choice."""

    def __init__(self, defaults: Sampling, **given: Unpack[Sampling]) -> None:
        if unknown := sorted(given.keys() - Sampling.__optional_keys__):
            known = ", ".join(Sampling.__annotations__)
            raise InputError(f"there is no option {unknown[0]}; there are max_new_tokens, {known}")
        chosen = {**defaults, **{name: value for name, value in given.items() if value is not None}}
        wants_draw = chosen.keys() & {"top_k", "top_p", "min_p"}
        temperature = chosen.get("temperature", 1 if wants_draw else 0)
        self._temperature = _checked_number("temperature", temperature, math.inf)
        self._top_k = checked_integer("top_k", chosen.get("top_k", 0), 0, error=InputError)
        self._top_p = _checked_number("top_p", chosen.get("top_p", 1), 1)
        self._min_p = _checked_number("min_p", chosen.get("min_p", 0), 1)
        penalty = chosen.get("repetition_penalty", 1)
        self._penalty = _checked_number("repetition_penalty", penalty, 100, least=0.01)
        seed = None
        if "seed" in chosen:
            seed = checked_integer("seed", chosen["seed"], 0, error=InputError)
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Logits, earlier: Sequence[int] = ()) -> int:
        if self._penalty != 1 and earlier:
            logits, seen = logits.copy(), np.array(earlier)
            logits[seen] *= np.where(logits[seen] < 0, self._penalty, 1 / self._penalty)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise InputError(
                f"the model gave a logit of {logits[best]}; its weights may be damaged"
            )
        # A temperature that rounds to 0 in f32 cannot divide the logits.
        if np.float32(min(self._temperature, 1)) == 0:
            return best
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
            logits = logits[tokens]
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - logits.max()) / min(self._temperature, 1e30))
        # The likeliest token has the weight 1, so `min_p` is itself a least weight.
        least = self._min_p
        if self._top_p < 1:
            least = max(least, _least_in_nucleus(weights, self._top_p))
        if least > 0:
            kept = np.flatnonzero(weights >= least)
            tokens, weights = tokens[kept], weights[kept]
        totals = weights.cumsum(dtype=np.float64)
        return int(tokens[totals.searchsorted((1 - self._random.random()) * totals[-1])])


def _least_in_nucleus(weights: NDArray[np.float32], share: float) -> float:
    """Finds the least of the fewest weights that make up `share` of the total."""
    total = float(weights.sum())
    # All the weights below this floor together are less than what the nucleus leaves out.
    floor = min((1 - share) * total / len(weights), 1)
    candidates = np.sort(weights[weights >= floor])[::-1]
    last = candidates.cumsum(dtype=np.float64).searchsorted(share * total)
    return float(candidates[min(last, len(candidates) - 1)])


def _checked_number(what: str, value: object, most: float, least: float = 0) -> float:
    if not (isinstance(value, Real) and least <= float(value) <= most):
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{what} must be a number {limits}, not {value!r}")
    return float(value)
