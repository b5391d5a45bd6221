"""The `anyshape` command, and the way into `anyshape-opt`."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module

from anyshape.tools.reporting import exit_status

COMMANDS = "run", "compile", "inspect", "verify", "bench", "explore"
"""Each is a module of this package, with a `SUMMARY` and an `add_command`."""


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(arguments))


def opt_main() -> int:
    """`anyshape-opt`, imported where Ctrl-C in the second that this takes is no traceback."""
    return exit_status(lambda: import_module("anyshape.tools.opt").AnyshapeOpt().run())


def _run(arguments: Sequence[str] | None) -> None:
    parser = argparse.ArgumentParser(
        prog="anyshape",
        description="Compile once, run at any shape.",
        epilog="example: anyshape run model.onnx --dim batch_size=2",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        # Imported only now, so that Ctrl-C in the second that this takes is no traceback.
        command = import_module(f"anyshape.tools.{name}")
        command.add_command(own := commands.add_parser(name, help=command.SUMMARY))
        # argparse would wrap the example too, and break it at a hyphen.
        own.formatter_class = argparse.RawDescriptionHelpFormatter
        own.description = textwrap.fill(own.description or "", 78)
    args = parser.parse_args(arguments)
    args.command(args)


if __name__ == "__main__":
    sys.exit(main())
