"""`anyshape inspect`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from pathlib import Path

from anyshape.runtime.errors import CompileError

SUMMARY = "show a model's inputs, outputs and constraints, and what is not supported"
DETAILS = "The status is 1 if it cannot be compiled."
EXAMPLE = "model.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt, .mlir or .pt2 file"
    )


def run(args: argparse.Namespace) -> None:
    from anyshape.tools.survey import Survey

    try:
        survey = Survey.of(args.model)
    except CompileError:
        if _print_unsupported(args.model):
            raise CompileError(f"{args.model} uses what is not supported") from None
        raise
    _print_section("inputs", survey.inputs)
    _print_section("outputs", survey.outputs)
    constraints = [f"{condition}\n    {reason}" for condition, reason in survey.constraints.items()]
    if survey.later_checks:
        constraints.append(f"{survey.later_checks} on sizes that depend on values")
    _print_section("constraints", constraints)
    _print_section("unsupported", [])


def _print_unsupported(path: Path) -> bool:
    """Prints what is not supported, or gives False if something else is wrong with the file."""
    from anyshape.frontend.onnx.support import unsupported
    from anyshape.tools.onnx_files import describe_port, load_graph

    try:
        model = load_graph(path)
        missing = unsupported(model)
    except CompileError:
        return False
    if missing:
        _print_section("inputs, as declared", map(describe_port, model.graph.input))
        _print_section("outputs, as declared", map(describe_port, model.graph.output))
        _print_section("unsupported", missing)
    return bool(missing)


def _print_section(title: str, items: Iterable[object]) -> None:
    print(f"{title}:" + ("".join(f"\n  {item}" for item in items) or " none"))
