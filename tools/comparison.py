"""Runs an ONNX model here and on an oracle at several sizes, and finds the first difference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import anyshape
from anyshape.dialects.dim import Symbol
from anyshape.frontend.onnx import import_model
from anyshape.runtime.arrays import Array
from anyshape.runtime.errors import Error, InputError
from anyshape.tools.made_up import Sizes, made_up, require_inputs
from anyshape.tools.onnx_files import describe_maker, load_graph, with_every_value_returned
from anyshape.tools.oracles import Oracle, describe_difference, error_of
from anyshape.tools.survey import Survey

_LARGEST_BATCH, _LARGEST_SIZE = 3, 48
"""Of the sizes that are chosen, unless constraints demand more."""


@dataclass(frozen=True)
class Comparison:
    path: Path
    tolerance: float
    threads: int | None

    def run(self, given: Mapping[str, Array], dims: Mapping[str, int], count: int) -> None:
        survey, graph = Survey.of(self.path, given), load_graph(self.path)
        ports = survey.inputs
        require_inputs(given, ports)
        trials = list(_trials(survey, Sizes(ports, dims, given, survey.symbols).fixed, count))
        if not trials:
            listed = ", ".join(map(str, survey.constraints))
            raise InputError(f"found no sizes at which {listed}; set them with --dim")
        model = anyshape.compile(self.path, threads=self.threads, cache=False)
        oracle = Oracle.of(graph, self.path.parent)
        print(f"comparing with {oracle.name}")
        compared = 0
        for trial in trials:
            sizes = Sizes(ports, trial, given)
            feeds = {p.name: made_up(p, sizes)[0] for p in ports if p.name not in given} | {**given}
            label = ", ".join(f"{name}={size}" for name, size in trial.items()) or "fixed sizes"
            compared += self._compare(graph, model, oracle, feeds, label)
        if not compared:
            raise InputError("the oracle ran at none of these sizes; give inputs with -i or --dim")
        print(f"agrees at {compared} of {len(trials)} shapes, within {self.tolerance:g}")

    def _compare(
        self,
        graph: onnx.ModelProto,
        model: anyshape.Model,
        oracle: Oracle,
        feeds: Mapping[str, Array],
        label: str,
    ) -> bool:
        """Raises at a difference, and gives False if there is nothing to compare with."""
        try:
            expected = oracle.run(feeds)
        except InputError as error:
            print(f"{label}: skipped, because the oracle fails: {error}")
            return False
        try:
            results = model.run(None, feeds)
        except InputError as error:
            raise Error(f"at {label}, the oracle gives results, but here: {error}") from None
        if difference := self._first_difference(graph, results, expected):
            print(f"{label}: differs")
            # Returning every value changes what is fused, and so may hide the fault.
            raise Error(
                f"the first node that differs is {found}"
                if (found := self._first_node_that_differs(graph, feeds))
                else f"no node differs on its own, but in the whole model {difference}"
            )
        worst = max(map(error_of, results, expected))
        print(f"{label}: largest error {worst:.1e}")
        return True

    def _first_node_that_differs(self, graph: onnx.ModelProto, feeds: Mapping[str, Array]) -> str:
        opened = with_every_value_returned(graph)
        ranks = {name: array.ndim for name, array in feeds.items()}
        module = import_model(opened, self.path, given=feeds, ranks=ranks)
        model = anyshape.compile(module, threads=self.threads, cache=False)
        expected = Oracle.of(opened, self.path.parent).run(feeds)
        return self._first_difference(opened, model.run(None, feeds), expected)

    def _first_difference(
        self, graph: onnx.ModelProto, results: list[Array], expected: list[Array]
    ) -> str:
        for output, got, want in zip(graph.graph.output, results, expected, strict=True):
            if error_of(got, want) > self.tolerance:
                maker = describe_maker(graph, output.name)
                return f"{maker}: {output.name} {describe_difference(got, want)}"
        return ""


def _trials(survey: Survey, fixed: Mapping[Symbol, int], count: int) -> Iterator[dict[str, int]]:
    """Yields up to `count` choices of sizes: the least that will do, then larger, unequal ones."""
    free = [symbol for symbol in survey.symbols if symbol not in fixed]
    batches = {port.shape[0] for port in survey.inputs if port.shape and len(port.shape) > 1}
    largest = {s: _LARGEST_BATCH if s.name in batches else _LARGEST_SIZE for s in free}
    random, seen = np.random.default_rng(0), list[dict[Symbol, int]]()
    for attempt in range(8 * count):
        # Where constraints make the first choices alike, later ones reach further.
        reach = 1 + attempt // count
        wanted = {
            s: int(random.integers(2, largest[s] * reach + 1)) if attempt else 1 for s in free
        }
        sizes = survey.sizes_near(wanted | {**fixed}, free)
        if sizes is not None and sizes not in seen:
            seen.append(sizes)
            yield {symbol.name: sizes[symbol] for symbol in survey.symbols}
        if len(seen) == count or not free:
            return
