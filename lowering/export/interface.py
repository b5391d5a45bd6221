"""The functions that a C library exports, around a model's object. `header.py` documents them."""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_void_p

from llvmlite import ir

from anyshape.lowering.export.cpu_check import return_unless_supported
from anyshape.lowering.llvm.boundary import Tensors, dense_strides, require_dense
from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.posix import StackMemo
from anyshape.lowering.llvm.types import I1, I32, I64, PTR, VOID
from anyshape.lowering.llvm.values import NULL, Bool, Bytes, Int, Int32, Pointer
from anyshape.runtime import abi
from anyshape.runtime.abi import Context, DLTensor, Status
from anyshape.runtime.artifact import Artifact, leaves
from anyshape.runtime.model import MAX_THREADS
from anyshape.runtime.threads import STACK_RESERVE

FUNCTIONS = "open", "run", "error", "free", "seed", "cancel", "close"
WEIGHTS = "anyshape_weights"
"""The table of the weights' addresses, which the link supplies."""
NO_MEMORY, WRONG_CPU = 4, 5


def interface_module(artifact: Artifact, prefix: str) -> ir.Module:
    interface, module = _Interface(artifact, prefix), ir.Module(prefix)
    module.triple = artifact.processor.triple
    for name in FUNCTIONS:
        getattr(interface, name).emit(module, prefix=f"{prefix}_")
    return module


class _Interface:
    def __init__(self, artifact: Artifact, prefix: str) -> None:
        self.artifact, self.prefix = artifact, prefix
        self.inputs, self.outputs = leaves(artifact.main.inputs), leaves(artifact.main.outputs)
        self.context_size = max(artifact.context_size, ctypes.sizeof(Context))

    @native("library.can_run")
    def _can_run(self, code: Code) -> Bool:
        return_unless_supported(code, self.artifact.processor.features)
        return code.typed(I1(True))

    @native("open", exported=True)
    def open(self, code: Code, threads: Int32, model: Pointer[c_void_p]) -> Status:
        code.return_if(model == NULL, Status.BAD_INPUT)
        model.value = NULL
        code.return_if(threads.above(MAX_THREADS), Status.BAD_INPUT)
        code.return_if(~self._can_run(code), WRONG_CPU)
        # A handle is a context, followed by what it has learnt of its caller's stack.
        size = self.context_size + ctypes.sizeof(StackMemo)
        context = code.call_c("calloc", PTR, 1, size).cast(Context)
        code.return_if(context == NULL, NO_MEMORY)
        context.weights = code.static(c_char, WEIGHTS, "external")
        count = (threads == 0).select(platform_of(code).usable_cores(), threads.to(I64))
        with code.only_if(count > 1):
            context.pool = pool = code.call_c("calloc", PTR, 1, self.artifact.support.pool_size)
            with code.only_if(pool):
                code.call_c(abi.POOL_START, VOID, pool, count)
        model.value = context
        return Status.OK

    @native("close", exported=True)
    def close(self, code: Code, model: Pointer[Context]) -> None:
        code.return_if(model == NULL)
        with code.only_if(pool := model.pool):
            code.call_c(abi.POOL_STOP, VOID, pool)
        code.call_c(abi.TRIM, VOID, model)
        code.call_c("free", VOID, pool)
        code.call_c("free", VOID, model)

    @native("error", exported=True)
    def error(self, code: Code, model: Pointer[Context]) -> Bytes:
        cpu = self.artifact.processor.cpu
        code.return_if(model, model.message)
        code.return_if(self._can_run(code), code.text("the model is NULL: it was not opened"))
        return code.text(f"the model is for {cpu}, and this processor lacks some of its features")

    @native("seed", exported=True)
    def seed(self, code: Code, model: Pointer[Context], seed: Int) -> None:
        with code.only_if(model):
            model.set(seed=seed, draws=0)

    @native("cancel", exported=True)
    def cancel(self, code: Code, model: Pointer[Context]) -> None:
        with code.only_if(model):
            model.cancel.exchange(1)

    @native("free", exported=True)
    def free(self, code: Code, output: Pointer[DLTensor]) -> None:
        code.return_if(output == NULL)
        with code.only_if(data := output.data):
            platform_of(code).free_aligned(data.offset(-abi.BLOCK_HEADER))
        code.call_c("free", VOID, output.shape)
        code.fill(output, 0, ctypes.sizeof(DLTensor))

    @native("run", exported=True)
    def run(self, code: Code, model: Pointer[Context], inputs: Tensors, outputs: Tensors) -> Int32:
        with code.only_if(outputs):
            code.fill(outputs, 0, ctypes.sizeof(DLTensor) * len(self.outputs))
        code.return_if(model == NULL, Status.BAD_INPUT)
        model.message[0] = 0
        if self.inputs:
            code.fail_if(inputs == NULL, "inputs is NULL")
        if self.outputs:
            code.fail_if(outputs == NULL, "outputs is NULL")
        for i, port in enumerate(self.inputs):
            assert port.dtype is not None
            code.propagate(_check_layout(code, model, inputs[i], port.name, port.dtype.itemsize))
        _find_stack(code, model, model.offset(self.context_size))
        status = self._enter(code, model, inputs, outputs)
        with code.only_if(status), code.count(len(self.outputs)) as position:
            code.call(self.free.emit(code.module, f"{self.prefix}_"), outputs[position])
        return status

    @native("library.enter")
    def _enter(
        self, code: Code, context: Pointer[Context], inputs: Tensors, outputs: Tensors
    ) -> Status:
        """Gives each output room for its shape, and then for its strides, and fills those in."""
        with code.count(len(self.outputs)) as position:
            outputs[position].shape = room = code.call_c("malloc", PTR, 2 * 8 * abi.MAX_RANK)
            code.fail_if(room == NULL, "there is no memory for the outputs")
        code.propagate(code.call_c(abi.ENTRY, I32, context, inputs, outputs))
        with code.count(len(self.outputs)) as position:
            output = outputs[position]
            output.strides = strides = output.shape + abi.MAX_RANK
            dense_strides(code, output, strides)
        return Status.OK


@native("library.check")
def _check_layout(
    code: Code, context: Pointer[Context], tensor: Pointer[DLTensor], name: Bytes, element_size: Int
) -> Status:
    """Checks what Python's wrapper ensures. The entry itself checks the type, rank and sizes."""
    device, ndim, data, shape = tensor.device_type, tensor.ndim, tensor.data, tensor.shape
    message = "%s is on device type %d, and not on the CPU"
    code.fail_if(device != abi.DLPACK_CPU, message, name, device)
    message = f"%s has ndim %d, outside 0 to {abi.MAX_RANK}"
    code.fail_if(ndim.above(abi.MAX_RANK), message, name, ndim)
    code.fail_if((shape == NULL) & (ndim > 0), "%s has a NULL shape", name)
    with code.count(ndim.to(I64)) as axis:
        # A tensor with no elements may have any data and strides.
        code.return_if(shape[axis] <= 0, Status.OK)
    code.fail_if(data == NULL, "%s has NULL data", name)
    message = "%s is unaligned: data + byte_offset is not a multiple of %lld"
    code.fail_if((data.address + tensor.byte_offset) % element_size, message, name, element_size)
    require_dense(code, tensor, name)
    return Status.OK


def _find_stack(code: Code, context: Pointer[Context], memo: Bytes) -> None:
    (end, size), here = platform_of(code).stack_bounds(memo), code.stack_pointer()
    # A coroutine runs on a stack of its own, whose bounds nobody can tell us.
    is_known = (here > end) & (here < end + size)
    limit = end + (size >> 1).at_most(STACK_RESERVE)
    context.set(stack_limit=is_known.select(limit, NULL), stack_end=is_known.select(end, NULL))
