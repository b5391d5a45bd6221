"""The table's rows, and how they are shown."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "tvm": "TVM", "iree": "IREE"}


@dataclass
class Row:
    name: str
    threads: int
    goal: float | None = None
    """The least `ratio`."""
    ours: float | None = None
    baseline: float | None = None
    ratio: float | None = None
    """The baseline over ours, so that more is better."""
    against: str = "ONNX Runtime"
    unit: str = "s"
    error: float | None = None
    """The largest difference from ONNX Runtime, as a part of a result's largest value."""
    of_limit: float | None = None
    """How near it comes to the machine's FMA peak, or to the bandwidth of main memory."""
    others: dict[str, float | None] = field(default_factory=dict[str, float | None])
    """Each peer's time. None where one fails or gives other results."""
    failure: str = ""

    def __post_init__(self) -> None:
        if self.ours and self.baseline:
            self.ratio = self.baseline / self.ours

    @property
    def verdict(self) -> str:
        if self.failure or self.goal is None or self.ratio is None:
            return self.failure
        return "met" if self.ratio >= self.goal else "missed"


def mean_of(name: str, rows: Sequence[Row], goal: float) -> Row:
    """Gives the geometric mean of the rows' ratios. Its goal is for a run with OpenVINO."""
    ratio = statistics.geometric_mean(row.ratio for row in rows if row.ratio)
    if any(row.others.get("openvino") for row in rows):
        return Row(name, rows[0].threads, goal, ratio=ratio, against="the faster peer")
    return Row(f"{name}, without OpenVINO", rows[0].threads, ratio=ratio)


def heading(others: Sequence[str]) -> str:
    cells = ["Work", "Threads", "anyshape", "Baseline", "Ratio", "Goal", "", "Of the limit"]
    cells += [TITLES[peer] for peer in others]
    return f"{_line(cells)}\n{'|---' * len(cells)}|"


def markdown(row: Row, others: Sequence[str]) -> str:
    whose = "" if row.against == TITLES["onnxruntime"] else f" ({row.against})"
    peers = [
        _amount(row.others[peer], "s") or "fails" if peer in row.others else "" for peer in others
    ]
    return _line(
        [
            row.name,
            str(row.threads),
            _amount(row.ours, row.unit),
            _amount(row.baseline, row.unit) + whose,
            "" if row.ratio is None else f"{row.ratio:.2f}",
            "" if row.goal is None else f"{row.goal:.3g}",
            row.verdict,
            "" if row.of_limit is None else f"{row.of_limit:.0%}",
            *peers,
        ]
    )


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "bytes":
        return f"{value / 2**20:.0f} MiB"
    scale, name = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 1e-4 else (1e6, "µs")
    return f"{value * scale:.3g} {name}"


def plot(curves: dict[int, dict[int, list[float]]], path: Path) -> None:
    """Draws our time and ONNX Runtime's, which `curves` has by threads and sequence length."""
    import matplotlib as mpl
    from matplotlib.figure import Figure
    from matplotlib.ticker import ScalarFormatter

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for number, (threads, times) in enumerate(curves.items()):
        for side, name in enumerate(("anyshape", "ONNX Runtime")):
            axes.loglog(
                list(times),
                [1e3 * pair[side] for pair in times.values()],
                color=f"C{side}",
                linestyle=("-", "--", ":")[number % 3],
                marker="o",
                markersize=3,
                label=f"{name}, {threads} thread{'s' * (threads > 1)}",
            )
        axes.set_xticks(list(times), list(map(str, times)))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.set(title="MiniLM, compiled once", xlabel="sequence length", ylabel="latency (ms)")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anyshape"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
