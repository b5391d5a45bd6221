"""The `anyshape` command, and the way into `anyshape-opt`."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module

from anyshape.tools.reporting import exit_status

COMMANDS = "run", "compile", "inspect", "verify", "bench", "explore", "chat"
"""Each is a module here, with `SUMMARY`, `DETAILS`, `EXAMPLE`, `add_arguments`, `run`."""


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(arguments))


def opt_main() -> int:
    """Runs `anyshape-opt`. It is imported only now, so that Ctrl-C meanwhile is no traceback."""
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
        description = f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}. {command.DETAILS}"
        own = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=textwrap.fill(description, 78),
            epilog=f"example: anyshape {name} {command.EXAMPLE}",
            # argparse would wrap the example too, and break it at a hyphen.
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(own)
        own.set_defaults(command=command.run)
    args = parser.parse_args(arguments)
    args.command(args)


if __name__ == "__main__":
    sys.exit(main())
