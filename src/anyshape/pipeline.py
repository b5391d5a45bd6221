"""The back ends, and the driver that takes a module through the passes of one."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

from anyshape.extension import LEVELS, Extension, with_installed
from anyshape.frontend.upstream.conversion import ConvertLinalgToRelax, convert_upstream
from anyshape.lowering.backend import Backend
from anyshape.lowering.cpu.backend import CPU
from anyshape.lowering.cuda.backend import CUDA
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.scheduling import KernelWatcher, watching_kernels
from anyshape.runtime.errors import CompileError
from anyshape.transforms.base import PassManager
from anyshape.transforms.capture_post_dfs_index import CapturePostDfsIndex
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.infer_shapes import NumberUnknownDims
from anyshape.transforms.unique_names import UniqueNames

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (CPU, CUDA)}

_IN_A_COMPILE = [item for backend in BACKENDS.values() for item in backend.pipeline]
_FOR_TOOLS_ONLY = (UniqueNames, NumberUnknownDims, CapturePostDfsIndex)
PASSES = {item.name: item for item in (ConvertLinalgToRelax, *_FOR_TOOLS_ONLY, *_IN_A_COMPILE)}
ON_RELAX = {item.name for item in (NumberUnknownDims, *_IN_A_COMPILE)}
"""The passes for which upstream functions must first be converted."""

_CATCHING_UP = {
    "relax": (CheckBounds,),
    "te": (LegalizeOps, CheckBounds),
    "fused": (LegalizeOps, CheckBounds),
}
"""What brings to each level the tensor ops and the kernels that an extension's pass has built."""


def backend_of(module: ModuleOp) -> Backend:
    marked = (backend for backend in BACKENDS.values() if backend.marker in module.attributes)
    return next(marked, CPU)


def lower(
    module: ModuleOp,
    *,
    stop_at: str = LEVELS[-1],
    extensions: Sequence[Extension] = (),
    before: Callable[[str], object] = lambda name: None,
    after: Callable[[str, ModuleOp, float], object] | None = None,
    on_kernel: KernelWatcher | None = None,
) -> None:
    """Takes a module at any level down to `stop_at`. Passes that it has had do nothing.

    `before` is told the name of each pass as it starts, and `after` also what it gave and took.
    `on_kernel` is given each kernel as it is scheduled, unless a later pass may change it. The
    values in kernels are then left with plain hints.
    """
    manager = PassManager(convert_upstream(module))
    extensions = with_installed(module, extensions)
    if any(each.passes.get("kernel") for each in extensions):
        on_kernel = None

    @contextmanager
    def reported(name: str) -> Generator[None]:
        before(name)
        start = time.perf_counter()
        yield
        if after is not None:
            after(name, module, time.perf_counter() - start)
            manager.forget_names()

    backend = backend_of(module)
    for level, passes in backend.passes.items():
        for item in passes:
            with reported(item.name), watching_kernels(on_kernel):
                is_last = on_kernel is not None and item is backend.pipeline[-1]
                (manager.run_last if is_last else manager.run)(item())
        for added in (item for each in extensions for item in each.passes.get(level, ())):
            with reported(added.name):
                manager.run_untrusted(added)
                for item in _CATCHING_UP.get(level, ()):
                    manager.run(item())
        if level == stop_at:
            return


@contextmanager
def limited_nesting() -> Generator[None]:
    """Reports a program too deep for the recursive walks of regions and types as an error."""
    try:
        yield
    except RecursionError:
        raise CompileError("the program nests regions or expressions too deeply") from None
