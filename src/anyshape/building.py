"""From a program to object code. A compile that hits the cache never imports this."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp, StringAttr

from anyshape import pipeline
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import Dim, Symbol, symbols_in
from anyshape.frontend.sources import read_source
from anyshape.lowering.cpu.target import CPU, Target
from anyshape.lowering.llvm.module import build_artifact
from anyshape.lowering.signature import entry_function
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError
from anyshape.transforms.substitute_dims import substitute_dims


def build(source: object, dims: Mapping[str, int], cpu: str | None) -> Artifact:
    with pipeline.limited_nesting():
        module = read_source(source)
        verify(module)
        _fix_dims(module, dims)
        if cpu is not None:
            module.attributes[CPU] = StringAttr(cpu)
        target = Target.of(module)
        pipeline.lower(module)
        return build_artifact(module, target)


def _fix_dims(module: ModuleOp, dims: Mapping[str, int]) -> None:
    entry = entry_function(module)
    types = [*entry.block.arg_types, *(type for op in entry.walk() for type in op.result_types)]
    types += [entry.where] if entry.where else []
    known = [symbol.name for symbol in symbols_in(*types)] if dims else []
    if dims and entry.lowered:
        raise CompileError("dims cannot be fixed in a module whose shapes are already lowered")
    if unknown := [name for name in dims if name not in known]:
        raise CompileError(
            f"there is no symbol {unknown[0]}; the model has {', '.join(known) or 'none'}"
        )
    substitute_dims(entry, {Symbol(name): Dim.of(size) for name, size in dims.items()})
