"""`anyshape inspect`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from anyshape.runtime.errors import CompileError

SUMMARY = "show a model's inputs, outputs and constraints, and what is not supported"


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{SUMMARY.capitalize()}. The status is 1 if it cannot be compiled."
    parser.epilog = "example: anyshape inspect model.onnx"
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt or .mlir file")
    parser.set_defaults(command=_inspect)


def _inspect(args: argparse.Namespace) -> None:
    from anyshape.tools.survey import Survey

    try:
        survey = Survey.of(args.model)
    except CompileError:
        _print_declarations(args.model)
        raise
    _print_section("inputs", survey.inputs)
    _print_section("outputs", survey.outputs)
    constraints = [f"{condition}\n    {reason}" for condition, reason in survey.constraints.items()]
    if survey.later_checks:
        constraints.append(f"{survey.later_checks} on sizes that depend on values")
    _print_section("constraints", constraints)
    _print_section("unsupported", [])


def _print_declarations(path: Path) -> None:
    """What an ONNX file says of itself, for a model whose shapes cannot be derived."""
    from anyshape.tools.onnx_files import describe_port, load_graph

    with suppress(CompileError):
        graph = load_graph(path).graph
        for title, items in (("inputs", graph.input), ("outputs", graph.output)):
            _print_section(f"{title}, as declared", map(describe_port, items))


def _print_section(title: str, items: Iterable[object]) -> None:
    print(f"{title}:" + ("".join(f"\n  {item}" for item in items) or " none"))
