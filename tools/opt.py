"""`anyshape-opt`: xDSL's driver, with anyshape's dialects, passes, readers and targets."""

from __future__ import annotations

import argparse
import dataclasses
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO, Any, ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.printer import Printer
from xdsl.targets.mlir import MLIRTarget
from xdsl.utils.arg_spec import parse_spec
from xdsl.utils.exceptions import (
    ArgSpecParseError,
    DiagnosticException,
    ParseError,
    ShrinkException,
)
from xdsl.utils.target import Target
from xdsl.xdsl_opt_main import xDSLOptMain

from anyshape import pipeline
from anyshape.dialects.diagnostics import verify
from anyshape.extension import LEVELS
from anyshape.frontend.installed import load_installed
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.sources import read_bytes
from anyshape.frontend.text import FORMATS, decode, format_of, read_file
from anyshape.frontend.upstream.conversion import convert_upstream
from anyshape.lowering.cuda.backend import CUDA
from anyshape.runtime.errors import CompileError
from anyshape.runtime.model_file import replacing
from anyshape.tools.outputs import check_not_read, check_writable
from anyshape.tools.reporting import exit_status
from anyshape.tools.universe import UNIVERSE, Asm, Linalg, LlvmIr, Ptx

_EXAMPLE = "example: anyshape-opt examples/tile.mlir -p unique-names,lower-shapes,lower-allocs"


class AnyshapeOpt(xDSLOptMain):
    version_format: ClassVar[str] = "anyshape-opt, on xDSL {xdsl_version}"

    def __init__(self, arguments: Sequence[str] | None = None) -> None:
        try:
            super().__init__("Runs anyshape's passes on a module.", arguments)
        except (ValueError, ArgSpecParseError) as error:
            # From the text of -p, -t or -f.
            raise CompileError(str(error)) from None

    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        # Where the package is not installed, xDSL has not met its entry point.
        for name in UNIVERSE.all_dialects.keys() - self.ctx.registered_dialect_names:
            self.ctx.register_dialect(name, UNIVERSE.all_dialects[name])
        load_installed(self.ctx)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        self.available_passes |= UNIVERSE.all_passes

    def register_all_targets(self) -> None:
        # xDSL's other targets know none of these dialects, and end in a traceback on them.
        self.available_targets |= {MLIRTarget.name: lambda: MLIRTarget, **UNIVERSE.all_targets}

    def register_all_frontends(self) -> None:
        # `parse_chunk` picks the reader; this tells the base class which names there are.
        for format in FORMATS:
            self.available_frontends[format] = lambda chunk, f=format: read_bytes(
                chunk.read(), f, self._path
            )

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.add_argument(
            "--pipeline",
            choices=list(pipeline.BACKENDS),
            help="After the passes of -p, run those of a compile for this target",
        )
        arg_parser.add_argument(
            "--stop-at", choices=LEVELS, help="Run the passes of a compile up to this level"
        )
        passes = f"anyshape's passes: {', '.join(pipeline.PASSES)}."
        arg_parser.epilog = f"{textwrap.fill(passes, 78, break_on_hyphens=False)}\n\n{_EXAMPLE}"
        arg_parser.formatter_class = argparse.RawDescriptionHelpFormatter

    @property
    def _path(self) -> Path | None:
        return None if self.args.input_file in (None, "-") else Path(self.args.input_file)

    @property
    def _output(self) -> Path | None:
        return None if self.args.output_file in (None, "-") else Path(self.args.output_file)

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        if self._path is None:
            return sys.stdin.buffer, self.args.frontend or "mlir"
        format = self.args.frontend or format_of(self._path)
        return BytesIO(read_file(self._path)), format

    def parse_chunk(self, chunk: IO[bytes], file_extension: str, start_offset: int = 0) -> ModuleOp:
        if file_extension != "mlir":
            return read_bytes(chunk.read(), file_extension, self._path)
        text = decode(chunk.read(), self._path)
        return parse_mlir(
            self.ctx, text, self._path, start_offset, not self.args.no_implicit_module
        )

    def setup_pipeline(self) -> None:
        passes = self.available_passes
        self.pipeline = PassPipeline.parse_spec(passes, self.args.passes, self._between)
        # The base class would meet a wrong option of the target only after all the work.
        target = parse_spec(self.args.target)
        factory: Callable[..., Any] = self.available_targets[target.name]
        self._emitter: Target = factory().from_spec(target)
        self._target = target.name
        if self.args.stop_at and target.name != MLIRTarget.name:
            raise CompileError(f"-t {target.name} picks its passes, so it cannot go with --stop-at")
        if self.args.pipeline and target.name == Linalg.name:
            raise CompileError("-t linalg picks its passes, so it cannot go with --pipeline")

    def apply_passes(self, prog: ModuleOp) -> None:
        super().apply_passes(prog)
        if self._target == Ptx.name:
            CUDA.mark(prog)
        if name := self.args.pipeline:
            pipeline.BACKENDS[name].mark(prog)
            if pipeline.backend_of(prog).name != name:
                raise CompileError(f"--pipeline {name} cannot give, or go on with, code for a GPU")
        if self._runs_the_pipeline:
            pipeline.lower(prog, stop_at=self.args.stop_at or LEVELS[-1], after=self._after)

    @property
    def _runs_the_pipeline(self) -> bool:
        """Whether to lower here. A target would, but unseen by the flags that print and time."""
        is_watched = self.args.time_passes or self.args.print_between_passes
        is_code = self._target in (LlvmIr.name, Asm.name, Ptx.name)
        return bool(self.args.pipeline or self.args.stop_at or (is_code and is_watched))

    def _between(
        self, previous: ModulePass | None, module: ModuleOp, following: ModulePass | None
    ) -> None:
        if previous is not None:
            is_output = following is None and not self._runs_the_pipeline
            self._after(previous.name, module, time.perf_counter() - self._started, not is_output)
        elif not self.args.disable_verify:
            verify(module)
        if following is not None and following.name in pipeline.ON_RELAX:
            convert_upstream(module)
        self._started = time.perf_counter()

    def _after(self, name: str, module: ModuleOp, seconds: float, may_print: bool = True) -> None:
        """The base class's flags, with a verifier that names the place and dumps no IR."""
        if self.args.time_passes:
            print(f"Pass {name} took {seconds} seconds")
        if not self.args.disable_verify:
            verify(module)
        if may_print and self.args.print_between_passes:
            print(f"IR after {name}:")
            Printer(print_debuginfo=self.args.print_debuginfo).print_op(module)
            print("\n")

    def run(self) -> None:
        """Unlike the base class, it leaves the output file alone unless all goes well."""
        chunks, format = self.prepare_input()
        if self._path and self._output and (format, self._target) != ("mlir", MLIRTarget.name):
            # Only a module's own text may be rewritten in place.
            check_not_read(self._output, self._path)
        if self._output is None:
            self._process(chunks, format, sys.stdout)
            return
        # The text of a model's weights is too large to hold in memory.
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text:
            if self._process(chunks, format, text):
                text.seek(0)
                _write(self._output, text)

    def _process(self, chunks: Sequence[tuple[IO[Any], int]], format: str, output: IO[str]) -> bool:
        """Prints the result for each part of the input. Returns whether it got to the end."""
        for number, (chunk, first_line) in enumerate(chunks):
            output.write("// -----\n" if number else "")
            try:
                with pipeline.limited_nesting():
                    module = self.parse_chunk(chunk, format, first_line)
                    self.apply_passes(module)
                    self._print(module, output)
            except ParseError as error:
                error.span = dataclasses.replace(error.span, line_offset=first_line)
                _report(error, expected=self.args.parsing_diagnostics)
            except (CompileError, DiagnosticException) as error:
                _report(error, expected=self.args.verify_diagnostics)
            except ShrinkException:
                # A pass has met what a test-case reducer is looking for, which success tells it.
                return False
        if self.args.shrink:
            raise CompileError("no pass asked to shrink this input")
        return True

    def _print(self, module: ModuleOp, output: IO[str]) -> None:
        if self._target == MLIRTarget.name:
            # The base class applies the flags that say how to print.
            output.write(self.output_resulting_program(module))
        else:
            self._emitter.emit(self.ctx, module, output)


def _write(path: Path, text: IO[str]) -> None:
    """Replaces a file in one step, or writes to a pipe or a device."""
    if path.is_fifo() or path.is_char_device():
        _copy(text, path)
        return
    check_writable(path)
    with replacing(path) as draft:
        _copy(text, draft)


def _copy(text: IO[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        shutil.copyfileobj(text, file)


def _report(error: Exception, expected: bool) -> None:
    if not expected:
        raise CompileError(str(error).rstrip()) from None
    print(error)


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: AnyshapeOpt(arguments).run())


if __name__ == "__main__":
    sys.exit(main())
