"""The `anyshape` command."""

import argparse
import sys
import textwrap
from collections.abc import Sequence

from anyshape.tools import bench, compile, explore, inspect, run, verify
from anyshape.tools.reporting import exit_status

COMMANDS = {
    "run": run,
    "compile": compile,
    "inspect": inspect,
    "verify": verify,
    "bench": bench,
    "explore": explore,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="anyshape",
        description="Compile once, run at any shape.",
        epilog="example: anyshape run model.onnx --dim batch_size=2",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        command.add_command(own := commands.add_parser(name, help=command.SUMMARY))
        # argparse would wrap the example too, and break it at a hyphen.
        own.formatter_class = argparse.RawDescriptionHelpFormatter
        own.description = textwrap.fill(own.description or "", 78)
    args = parser.parse_args(arguments)
    return exit_status(lambda: args.command(args))


if __name__ == "__main__":
    sys.exit(main())
