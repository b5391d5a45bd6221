"""Runs the benchmark table, and prints it as Markdown.

    python benchmarks/table.py --json table.json --plot latency.svg
    python benchmarks/table.py --only 'MiniLM \\(|matmul' --threads 1 --peers

A ratio is the baseline's cost over ours, so more is better. The baseline is ONNX Runtime unless a
row names another. For an f32 model it is the faster of that and OpenVINO, if OpenVINO is a peer.
The sides are interleaved, with a pause for spinning threads to sleep, once their results are found
to agree.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import machine
import peers
import report
from fresh import Cost, in_fresh_process
from models import Feeds, encoder_feeds, model_path
from report import Row
from workloads import Workload, save_layers, workloads

import anyshape
from anyshape.tools.oracles import error_of, onnx_runtime_session
from anyshape.tools.timing import Method

LENGTHS = (8, 16, 32, 64, 128, 256, 512)
LAYERS = 25
MEAN_GOAL = 1.25


class Table:
    """The rows at one number of threads."""

    def __init__(self, options: argparse.Namespace, threads: int, folder: Path) -> None:
        self.options, self.threads, self.folder = options, threads, folder
        settle = Method.settle_seconds if threads > 1 else 0.02
        self.method = Method(options.rounds, settle_seconds=settle)
        self.repeats = min(options.rounds, 3)
        self.limits = machine.limits(threads, self.repeats)
        self.ours = cache(lambda path, bits: anyshape.compile(path, threads=threads, quantize=bits))
        self.theirs = cache(partial(onnx_runtime_session, threads=threads))
        self.start_up = cache(self._start_up)

    def rows(self) -> Iterator[Row]:
        everything, models = list(workloads(self.folder)), list[Row]()
        for workload in everything:
            for row in self._row(workload.name, workload.goal, partial(self._speed, workload)):
                models += [row] if workload.is_f32_model and row.ratio else []
                yield row
        if len(models) == sum(workload.is_f32_model for workload in everything):
            yield report.mean_of("geometric mean of the f32 models", models, MEAN_GOAL)
        yield from self._row("MiniLM (1, 128), symbolic against fixed", 0.95, self._fixed)
        yield from self._row("start-up, cold", 3.0, self._cold)
        yield from self._row("start-up, from the cache", 0.5, partial(self._warm, "cached"))
        yield from self._row("start-up, from a saved model", None, partial(self._warm, "saved"))
        yield from self._row("peak memory at (8, 128)", 1.0, self._memory)
        if self.threads == self.options.threads[0]:
            yield from self._row("compile time, ten times the graph", 1 / 12, self._scaling)

    def curve(self) -> dict[int, list[float]]:
        method, path = replace(self.method, rounds=self.repeats), model_path("minilm")
        return {n: method.medians(self._sides(path, encoder_feeds(1, n))) for n in LENGTHS}

    def _row(
        self, name: str, goal: float | None, measure: Callable[[], dict[str, Any]]
    ) -> list[Row]:
        if not re.search(self.options.only, name):
            return []
        try:
            return [Row(name, self.threads, goal, **measure())]
        except Exception as error:  # One model that is missing or refused does not end the run.
            gist = str(error).strip().partition("\n")[0]
            return [Row(name, self.threads, goal, failure=f"{type(error).__name__}: {gist}")]

    def _sides(
        self, path: Path, feeds: Feeds, quantize: str | None = None
    ) -> list[Callable[[], Any]]:
        """Gives our call and ONNX Runtime's, each as its users make it."""
        ours, theirs = self.ours(path, quantize), self.theirs(path)
        arrays = [feeds[port.name] for port in ours.inputs]
        return [partial(ours, *arrays), partial(theirs.run, None, feeds)]

    def _speed(self, workload: Workload) -> dict[str, Any]:
        path, feeds = workload.path(), workload.feeds()
        sides = self._sides(path, feeds, workload.quantize)
        expected = sides[1]()
        error = max(map(error_of, self.ours(path, workload.quantize).run(None, feeds), expected))
        if error > workload.tolerance:
            raise ValueError(f"the results differ by {error:.1e}")
        working: dict[str, Callable[[], Any]] = {}
        for peer in self.options.peers:
            try:
                side = partial(peers.LOADERS[peer](path, self.threads), feeds)
                if max(map(error_of, side(), expected)) <= workload.tolerance:
                    working[peer] = side
            except Exception:
                continue
        ours, theirs, *others = self.method.medians([*sides, *working.values()])
        least = max(
            workload.operations / self.limits.gflops,
            workload.bytes / self.limits.gigabytes_per_second,
        )
        times = {"onnxruntime": theirs, **dict(zip(working, others, strict=True))}
        against = "onnxruntime"
        if workload.is_f32_model and times.get("openvino", theirs) < theirs:
            against = "openvino"
        return {
            "ours": ours,
            "baseline": times[against],
            "against": report.TITLES[against],
            "error": error,
            "of_limit": least / 1e9 / ours or None,
            "others": dict.fromkeys(self.options.peers) | times,
        }

    def _fixed(self) -> dict[str, Any]:
        path, feeds = model_path("minilm"), encoder_feeds(1, 128)
        fixed = anyshape.compile(
            path, threads=self.threads, dims={"batch_size": 1, "sequence_length": 128}
        )
        sides = [partial(model.run, None, feeds) for model in (self.ours(path, None), fixed)]
        ours, baseline = self.method.medians(sides)
        return {"ours": ours, "baseline": baseline, "against": "fixed sizes"}

    def _cold(self) -> dict[str, Any]:
        path = model_path("minilm")
        runs = [
            in_fresh_process(
                "anyshape", path, self.threads, Path(tempfile.mkdtemp(dir=self.folder))
            )
            for _ in range(self.repeats)
        ]
        baseline = _iree_seconds(path) if "iree" in self.options.peers else None
        return {"ours": _median(runs).seconds, "baseline": baseline, "against": "IREE"}

    def _start_up(self) -> dict[str, Cost]:
        path, saved = model_path("minilm"), self.folder / "minilm.anyshape"
        self.ours(path, None).save(saved)
        jobs = {
            "cached": ("anyshape", path, self.threads, Path(os.environ["ANYSHAPE_CACHE"])),
            "saved": ("anyshape", saved, self.threads),
            "onnxruntime": ("onnxruntime", path, self.threads),
        }
        rounds = [[in_fresh_process(*job) for job in jobs.values()] for _ in range(self.repeats)]
        return dict(zip(jobs, map(_median, zip(*rounds, strict=True)), strict=True))

    def _warm(self, source: str) -> dict[str, Any]:
        costs = self.start_up()
        return {"ours": costs[source].seconds, "baseline": costs["onnxruntime"].seconds}

    def _memory(self) -> dict[str, Any]:
        ours, theirs = (self.start_up()[side].peak_bytes for side in ("cached", "onnxruntime"))
        return {"ours": ours, "baseline": theirs, "unit": "bytes"}

    def _scaling(self) -> dict[str, Any]:
        _, *paths = (
            save_layers(self.folder / f"layers{n}.onnx", n) for n in (1, LAYERS, 10 * LAYERS)
        )
        small, large = (in_fresh_process("compile", path, self.threads).seconds for path in paths)
        return {"ours": large, "baseline": small, "against": f"{LAYERS} layers"}


def _median(costs: Any) -> Cost:
    seconds, peaks = zip(*((cost.seconds, cost.peak_bytes) for cost in costs), strict=True)
    return Cost(statistics.median(seconds), statistics.median_low(peaks))


@cache
def _iree_seconds(path: Path) -> float:
    start = time.perf_counter()
    peers.compile_with_iree.__wrapped__(path)
    return time.perf_counter() - start


def _options(installed: dict[str, str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    others = [peer for peer in peers.LOADERS if peer in installed]
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="of the rows")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="timings of each side")
    parser.add_argument(
        "--peers", nargs="*", choices=others, default=others, help="by default, those installed"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="latency by sequence length")
    options = parser.parse_args()
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads are at least 1")
    for path in filter(None, (options.json, options.plot)):
        if not path.absolute().parent.is_dir():
            parser.error(f"cannot write {path}: there is no such folder")
    return options


def main() -> int:
    options = _options(versions := peers.versions())
    rows, limits, curves = list[Row](), dict[int, machine.Limits](), dict[int, Any]()
    columns = ["onnxruntime", *options.peers] if options.peers else []
    print(report.heading(columns))
    with tempfile.TemporaryDirectory() as folder:
        # Each model is compiled once in a run, by the code as it is now.
        os.environ["ANYSHAPE_CACHE"] = str(Path(folder, "cache"))
        os.environ["ANYSHAPE_CACHE_MB"] = "8192"
        for threads in options.threads:
            table = Table(options, threads, Path(folder))
            limits[threads] = table.limits
            for row in table.rows():
                print(report.markdown(row, columns), flush=True)
                rows.append(row)
            if options.plot:
                curves[threads] = table.curve()
    print(f"\n{machine.processor()};", ", ".join(f"{k} {v}" for k, v in versions.items()))
    for threads, limit in limits.items():
        print(
            f"\nThe limit with {threads} thread(s): {limit.gflops:.0f} GFLOP/s in f32, and"
            f" {limit.gigabytes_per_second:.1f} GB/s from main memory."
        )
    if options.plot:
        report.plot(curves, options.plot)
    if options.json:
        figures = {
            "processor": machine.processor(),
            "versions": versions,
            "limits": {threads: asdict(limit) for threads, limit in limits.items()},
            "rows": [asdict(row) for row in rows],
            "latency_by_length": curves,
        }
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
