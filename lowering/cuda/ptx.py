"""From the device's LLVM IR to PTX, which the driver compiles for the GPU at hand."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from anyshape.lowering.cuda.device_code import TRIPLE
from anyshape.runtime.cuda.libraries import libdevice_path

_OLDEST_GPU = "sm_80"
_PTX_VERSION = "+ptx81"
"""The first in which a kernel may take 32 KiB of arguments, and not 4, as a long concat does."""


def ptx_of(llvm_ir: str) -> str:
    machine = _machine()
    with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
        module.data_layout = str(machine.target_data)
        _link_math(module, context)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        # The schedules have made these choices.
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, options)
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        passes.close()
        return machine.emit_assembly(module)


def _link_math(module: Any, context: Any) -> None:
    """Links libdevice for what a CPU takes from the C library, such as the functions of f64."""
    wanted = [f for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if not wanted:
        return
    path = libdevice_path(wanted[0].name)
    for function in wanted:
        function.name = f"__nv_{function.name}"
    own = {function.name for function in module.functions if not function.is_declaration}
    library = llvm.parse_bitcode(Path(path).read_bytes(), context)
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in own:
            function.linkage = "internal"


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TRIPLE)
    return target.create_target_machine(cpu=_OLDEST_GPU, features=_PTX_VERSION, opt=2)
