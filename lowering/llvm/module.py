"""From a fully lowered module to LLVM IR, and on to object code."""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.call_graph import reached_from
from anyshape.analysis.light_work import is_light
from anyshape.dialects import kernel, relax, shape_heap
from anyshape.dialects.diagnostics import blame, error_at
from anyshape.lowering.llvm.code import text_of
from anyshape.lowering.llvm.features import declare_features
from anyshape.lowering.llvm.guard_pages import guard_pages
from anyshape.lowering.llvm.host import Program, emit_host_function
from anyshape.lowering.llvm.python_call import call_module
from anyshape.lowering.llvm.shape_functions import emit_shape_function
from anyshape.lowering.llvm.thread_pool import Pool, pool_module
from anyshape.lowering.signature import entry_function, input_ports, optional_inputs, output_ports
from anyshape.lowering.state_signature import state_slots
from anyshape.lowering.target import Target
from anyshape.runtime import python_abi
from anyshape.runtime.abi import ENTRY, INITIALIZER, Context
from anyshape.runtime.artifact import Artifact, Entry, ExternCall, Support, Weight
from anyshape.runtime.jit import initialize_llvm, this_processor


@dataclass(frozen=True)
class Emitted:
    llvm_ir: str
    target: Target
    main: Entry
    initializer: Entry | None
    extern_calls: tuple[ExternCall, ...]

    def artifact(self, code: bytes | None = None, kernel_code: tuple[bytes, ...] = ()) -> Artifact:
        """`code` is the object code of `llvm_ir`, if that has been made already."""
        target = self.target
        return Artifact(
            code or object_code(self.llvm_ir, target),
            target.processor,
            ctypes.sizeof(Context),
            support_code(target.baseline),
            self.main,
            self.initializer,
            self.extern_calls,
            kernel_code=kernel_code,
        )


def set_target(module: ir.Module, target: Target) -> None:
    module.triple = target.triple
    declare_features(module, target.features)


def emit_module(module: ModuleOp, program: Program | None = None) -> Emitted:
    """Writes the module's functions into `program`, which by default is one for the CPU."""
    program, target = program or Program(module, guard_pages()), Target.of(module)
    set_target(program.module, target)
    main, initializer = entry_function(module), None
    read_by: dict[relax.FuncOp, dict[int, Weight]] = {}

    def weights_of(root: relax.FuncOp) -> dict[int, Weight]:
        reached = reached_from([root], read_by)
        return {slot: weight for each in reached for slot, weight in read_by[each].items()}

    for op in module.ops:
        if isinstance(op, kernel.FuncOp):
            program.emit_kernel(op)
        elif isinstance(op, shape_heap.FuncOp):
            with blame(op):
                emit_shape_function(program.module, op, program.messages)
        elif isinstance(op, shape_heap.MessageOp):
            continue
        elif not isinstance(op, relax.FuncOp):
            raise error_at(op, "a module holds only functions")
        else:
            read_by[op] = emit_host_function(program, op)
    for op in (op for op in read_by if op.initializer):
        initializer = Entry((), output_ports(op), weights_of(op))
        program.boundary.export(program.module, INITIALIZER, op)
    program.boundary.export(program.module, ENTRY, main)
    program.allocator.trim.emit(program.module)
    entry = Entry(
        input_ports(main),
        output_ports(main),
        weights_of(main),
        optional_inputs(main),
        is_light(module, main),
        state_slots(main),
    )
    return Emitted(text_of(program.module), target, entry, initializer, tuple(program.extern_calls))


def object_code(llvm_ir: str, target: Target) -> bytes:
    with _optimized(llvm_ir, target) as module:
        return _machine(target).emit_object(module)


def assembly(llvm_ir: str, target: Target) -> str:
    """The text of the code that `object_code` gives."""
    with _optimized(llvm_ir, target) as module:
        return _machine(target).emit_assembly(module)


@contextmanager
def _optimized(llvm_ir: str, target: Target) -> Generator[Any]:
    """Runs a few passes. Kernels come vectorised and hoisted, so -O3 would add nothing."""
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        passes.close()
        yield module


@cache
def support_code(target: Target) -> Support:
    pool, call = (
        object_code(str(m), target) for m in (pool_module(target), call_module(target.triple))
    )
    return Support(pool, ctypes.sizeof(Pool), call, python_abi.VERSION)


@cache
def _machine(target: Target) -> Any:
    initialize_llvm()
    if target.triple != this_processor().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string, opt=1, reloc="pic", codemodel="small"
    )
