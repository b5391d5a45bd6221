"""The functions that a C library exports, around a model's object. `header.py` documents them."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p
from functools import cached_property

from llvmlite import ir

from anyshape.lowering.export.cores import usable_cores
from anyshape.lowering.export.cpu_check import cpu_check
from anyshape.lowering.llvm.boundary import DLTENSOR_SIZE
from anyshape.lowering.llvm.code import I8, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.lowering.llvm.strides import dense_strides, require_dense
from anyshape.runtime import abi
from anyshape.runtime.abi import Context, DLTensor, Status
from anyshape.runtime.artifact import Artifact, leaves
from anyshape.runtime.model import MAX_THREADS
from anyshape.runtime.threads import STACK_RESERVE

FUNCTIONS = "open", "run", "error", "free", "seed", "cancel", "close"
WEIGHTS = "anyshape_weights"
"""The table of the weights' addresses, which the link supplies."""
NO_MEMORY, WRONG_CPU = 4, 5


class _Caller(ctypes.Structure):
    """The thread that called last, and its stack. A handle is a context followed by this."""

    _fields_ = [("clock", c_int64), ("stack_end", c_void_p), ("stack_size", c_int64)]


def interface_module(artifact: Artifact, prefix: str) -> ir.Module:
    interface = _Interface(artifact, prefix)
    for name in FUNCTIONS:
        getattr(interface, f"emit_{name}")()
    return interface.module


class _Interface:
    def __init__(self, artifact: Artifact, prefix: str) -> None:
        self.artifact, self.prefix, self.module = artifact, prefix, ir.Module(prefix)
        self.module.triple = artifact.processor.triple
        self.inputs, self.outputs = leaves(artifact.main.inputs), leaves(artifact.main.outputs)
        self.context_size = max(artifact.context_size, ctypes.sizeof(Context))
        self.can_run = cpu_check(self.module, artifact.processor.features)

    def _export(self, name: str, result: ir.Type, **parameters: ir.Type) -> Code:
        return define(self.module, f"{self.prefix}_{name}", result, exported=True, **parameters)

    def emit_open(self) -> None:
        code = self._export("open", I32, threads=I32, model=PTR)
        asked, place = code.b.sext(code.args[0], I64), code.args[1]
        _return_if(code, _is_null(code, place), Status.BAD_INPUT)
        code.set_item(place, 0, NULL)
        _return_if(code, code.b.icmp_unsigned(">", asked, I64(MAX_THREADS)), Status.BAD_INPUT)
        _return_if(code, code.b.not_(code.call(self.can_run)), WRONG_CPU)
        context = code.call_c("calloc", PTR, 1, self.context_size + ctypes.sizeof(_Caller))
        _return_if(code, _is_null(code, context), NO_MEMORY)
        weights = ir.GlobalVariable(self.module, I8, WEIGHTS)
        weights.type = PTR
        code.set(context, Context, weights=weights)
        threads = code.b.select(code.compare(asked, "==", 0), usable_cores(code), asked)
        with code.only_if(code.compare(threads, ">", 1)):
            pool = code.call_c("calloc", PTR, 1, self.artifact.support.pool_size)
            with code.only_if(code.b.not_(_is_null(code, pool))):
                code.call_c(abi.POOL_START, VOID, pool, threads)
            code.set(context, Context, pool=pool)
        code.set_item(place, 0, context)
        code.succeed()

    def emit_close(self) -> None:
        code = self._export("close", VOID, model=PTR)
        (context,) = code.args
        with code.only_if(code.b.not_(_is_null(code, context))):
            pool = code.get(context, Context, "pool")
            with code.only_if(code.b.not_(_is_null(code, pool))):
                code.call_c(abi.POOL_STOP, VOID, pool)
            code.call_c(abi.TRIM, VOID, context)
            code.call_c("free", VOID, pool)
            code.call_c("free", VOID, context)
        code.b.ret_void()

    def emit_error(self) -> None:
        code = self._export("error", PTR, model=PTR)
        message = code.field(code.args[0], Context, "message")
        cpu = self.artifact.processor.cpu
        absent = code.b.select(
            code.call(self.can_run),
            code.text("the model is NULL: it was not opened"),
            code.text(f"the model is for {cpu}, and this processor lacks some of its features"),
        )
        code.b.ret(code.b.select(_is_null(code, code.args[0]), absent, message))

    def emit_seed(self) -> None:
        code = self._export("seed", VOID, model=PTR, seed=I64)
        with code.only_if(code.b.not_(_is_null(code, code.args[0]))):
            code.set(code.args[0], Context, seed=code.args[1], draws=0)
        code.b.ret_void()

    def emit_cancel(self) -> None:
        code = self._export("cancel", VOID, model=PTR)
        with code.only_if(code.b.not_(_is_null(code, code.args[0]))):
            code.b.atomic_rmw(
                "xchg", code.field(code.args[0], Context, "cancel"), I64(1), "seq_cst"
            )
        code.b.ret_void()

    def emit_free(self) -> None:
        code = self._export("free", VOID, output=PTR)
        (tensor,) = code.args
        with code.only_if(code.b.not_(_is_null(code, tensor))):
            data = code.get(tensor, DLTensor, "data")
            with code.only_if(code.b.not_(_is_null(code, data))):
                code.call_c("free", VOID, code.offset(data, -abi.BLOCK_HEADER))
            code.call_c("free", VOID, code.get(tensor, DLTensor, "shape"))
            code.call_c("memset", PTR, tensor, I32(0), DLTENSOR_SIZE)
        code.b.ret_void()

    def emit_run(self) -> None:
        code = self._export("run", I32, model=PTR, inputs=PTR, outputs=PTR)
        context, inputs, outputs = code.args
        with code.only_if(code.b.not_(_is_null(code, outputs))):
            code.call_c("memset", PTR, outputs, I32(0), DLTENSOR_SIZE * len(self.outputs))
        _return_if(code, _is_null(code, context), Status.BAD_INPUT)
        code.b.store(I8(0), code.field(context, Context, "message"))
        for name, array, ports in (
            ("inputs", inputs, self.inputs),
            ("outputs", outputs, self.outputs),
        ):
            if ports:
                code.fail_if(_is_null(code, array), f"{name} is NULL")
        for position, port in enumerate(self.inputs):
            assert port.dtype is not None
            checked = (
                _tensor(code, inputs, I64(position)),
                code.text(port.name),
                port.dtype.itemsize,
            )
            code.propagate(code.call(self._check_layout, context, *checked))
        self._find_stack(code)
        status = code.call(self._enter(), *code.args)
        with code.only_if(code.compare(status, "!=", 0)), code.count(I64(len(self.outputs))) as i:
            code.call_c(f"{self.prefix}_free", VOID, _tensor(code, outputs, i))
        code.b.ret(status)

    def _enter(self) -> ir.Function:
        """Gives each output room for its shape, and then for its strides, and fills those in."""
        code = define(self.module, "library.enter", I32, context=PTR, inputs=PTR, outputs=PTR)
        outputs, count = code.args[2], I64(len(self.outputs))
        with code.count(count) as position:
            room = code.call_c("malloc", PTR, 2 * 8 * abi.MAX_RANK)
            code.fail_if(_is_null(code, room), "there is no memory for the outputs")
            code.set(_tensor(code, outputs, position), DLTensor, shape=room)
        code.propagate(code.call_c(abi.ENTRY, I32, *code.args))
        with code.count(count) as position:
            tensor = _tensor(code, outputs, position)
            strides = code.offset(code.get(tensor, DLTensor, "shape"), abi.MAX_RANK, I64)
            code.set(tensor, DLTensor, strides=strides)
            dense_strides(code, tensor, strides)
        code.succeed()
        return code.function

    @cached_property
    def _check_layout(self) -> ir.Function:
        """What Python's wrapper ensures. The entry itself checks the type, rank and sizes."""
        code = define(
            self.module, "library.check", I32, context=PTR, tensor=PTR, name=PTR, size=I64
        )
        (_, tensor, name, element_size), b = code.args, code.b
        device, ndim, data, shape, byte_offset = (
            code.get(tensor, DLTensor, field)
            for field in ("device_type", "ndim", "data", "shape", "byte_offset")
        )
        is_elsewhere = code.compare(device, "!=", abi.DLPACK_CPU)
        code.fail_if(is_elsewhere, "%s is on device type %d, and not on the CPU", name, device)
        is_absurd = b.icmp_unsigned(">", ndim, I32(abi.MAX_RANK))
        code.fail_if(is_absurd, f"%s has ndim %d, outside 0 to {abi.MAX_RANK}", name, ndim)
        has_no_shape = b.and_(_is_null(code, shape), code.compare(ndim, ">", 0))
        code.fail_if(has_no_shape, "%s has a NULL shape", name)
        with code.count(b.sext(ndim, I64)) as axis:
            has_no_elements = code.compare(code.item(shape, axis), "<=", 0)
            with code.only_if(has_no_elements):
                code.succeed()
        code.fail_if(_is_null(code, data), "%s has NULL data", name)
        address = b.add(b.ptrtoint(data, I64), byte_offset)
        is_unaligned = code.compare(b.urem(address, element_size), "!=", 0)
        message = "%s is unaligned: data + byte_offset is not a multiple of %lld"
        code.fail_if(is_unaligned, message, name, element_size)
        require_dense(code, tensor, name)
        code.succeed()
        return code.function

    def _find_stack(self, code: Code) -> None:
        """Asked only when the thread changes, since on the main one it reads a file."""
        context, b = code.args[0], code.b
        caller, thread = code.offset(context, self.context_size), code.call_c("pthread_self", I64)
        # A later thread may have the same `pthread_self` and another stack, but has its own clock.
        clock = code.array([0], "clock")
        code.call_c("pthread_getcpuclockid", I32, thread, clock)
        is_new = code.compare(code.get(caller, _Caller, "clock"), "!=", code.item(clock, 0))
        with code.only_if(is_new):
            attributes = code.stack(128, "attributes")
            code.set(caller, _Caller, clock=code.item(clock, 0), stack_end=NULL, stack_size=0)
            failed = code.call_c("pthread_getattr_np", I32, thread, attributes)
            with code.only_if(code.compare(failed, "==", 0)):
                bounds = (code.field(caller, _Caller, name) for name in ("stack_end", "stack_size"))
                code.call_c("pthread_attr_getstack", I32, attributes, *bounds)
                code.call_c("pthread_attr_destroy", I32, attributes)
        end, size = (code.get(caller, _Caller, name) for name in ("stack_end", "stack_size"))
        reserve = code.call_c("llvm.umin.i64", I64, b.lshr(size, I64(1)), STACK_RESERVE)
        # A coroutine runs on a stack of its own, whose bounds nobody can tell us.
        is_known = b.and_(
            code.compare(clock, ">", end), code.compare(clock, "<", code.offset(end, size))
        )
        limit, end = (b.select(is_known, at, NULL) for at in (code.offset(end, reserve), end))
        code.set(context, Context, stack_limit=limit, stack_end=end)


def _tensor(code: Code, tensors: ir.Value, position: ir.Value) -> ir.Value:
    return code.offset(tensors, code.b.mul(position, I64(DLTENSOR_SIZE)))


def _is_null(code: Code, pointer: ir.Value) -> ir.Value:
    return code.compare(pointer, "==", NULL)


def _return_if(code: Code, condition: ir.Value, status: int) -> None:
    with code.only_if(condition, likely=False):
        code.b.ret(I32(int(status)))
