"""A Python builtin that calls an entry in a fraction of the time that ctypes takes.

It is the same for every model, and reads what differs from a `Plan`. It takes only plain, dense
arrays of the right dtypes, and answers None to anything else, which leaves conversions and their
errors to Python. It uses only the stable C interfaces of Python and NumPy.
"""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from contextlib import contextmanager

from llvmlite import ir

from anyshape.lowering.llvm.code import I8, I32, I64, NULL, PTR, VOID, Code, declare, define
from anyshape.lowering.llvm.result_pool import emit_result_pool
from anyshape.runtime.abi import BLOCK_HEADER, MAX_RANK, Context, DLTensor
from anyshape.runtime.python_abi import (
    ALIGNED,
    C_CONTIGUOUS,
    CALL,
    ENTER,
    MAIN_THREAD,
    POLL,
    WRITEABLE,
    ArrayObject,
    Frame,
    Plan,
    StackBounds,
)

_PY_EQ = 2
_DENSE = C_CONTIGUOUS | ALIGNED


def call_module(triple: str) -> ir.Module:
    module = ir.Module("python")
    module.triple = triple
    _Call(module, emit_result_pool(module)).emit()
    _enter(module)
    _poll(module)
    return module


class _Call:
    def __init__(self, module: ir.Module, release: ir.Function) -> None:
        self.release, self.destructor = release, _capsule_destructor(module, release)
        self.code = define(module, CALL, PTR, exported=True, owner=PTR, arrays=PTR, count=I64)
        owner, self.arrays, self.count = self.code.args
        self.plan = self._address_in(owner)
        self.none = ir.GlobalVariable(module, I8, "_Py_NoneStruct")
        self.none.type = PTR

    def emit(self) -> None:
        code = self.code
        self._check_arrays()
        bounds = code.call_c("pthread_getspecific", PTR, self._planned("stack_key"))
        self._decline_if(code.compare(bounds, "==", NULL))
        pool = self._running_pool()
        with self._idle_frame() as frame:
            context, inputs, outputs = (
                code.get(frame, Frame, name) for name in ("context", "inputs", "outputs")
            )
            stack = {n: code.get(bounds, StackBounds, n) for n in ("stack_limit", "stack_end")}
            code.set(context, Context, pool=pool, **stack)
            with self._gil_released(unless=self._is_tiny(self._describe(inputs))):
                status = code.call_pointer(self._planned("entry"), I32, context, inputs, outputs)
            answer = code.array([NULL], "answer")
            with code.b.if_else(code.compare(status, "==", 0)) as (succeeded, failed):
                with succeeded:
                    code.set_item(answer, 0, self._results(outputs))
                with failed:
                    self._raise(status, code.field(context, Context, "message"))
        code.b.ret(code.item(answer, 0, PTR))

    def _planned(self, name: str) -> ir.Value:
        return self.code.get(self.plan, Plan, name)

    def _address_in(self, owner: ir.Value) -> ir.Value:
        number = self.code.call_c("PyTuple_GetItem", PTR, owner, 0)
        return self.code.call_c("PyLong_AsVoidPtr", PTR, number)

    def _argument(self, position: ir.Value) -> ir.Value:
        """The address of its `ArrayObject`."""
        array = self.code.item(self.arrays, position, PTR)
        return self.code.offset(array, self._planned("array_offset"))

    def _dtype(self, position: ir.Value) -> ir.Value:
        return self.code.call_c("PyTuple_GetItem", PTR, self._planned("dtypes"), position)

    def _owned(self, value: ir.Value) -> ir.Value:
        self.code.call_c("Py_IncRef", VOID, value)
        return value

    def _decline_if(self, condition: ir.Value) -> None:
        with self.code.only_if(condition, likely=False):
            self.code.call_c("PyErr_Clear", VOID)
            self.code.b.ret(self._owned(self.none))

    def _check_arrays(self) -> None:
        code = self.code
        self._decline_if(code.compare(self.count, "!=", self._planned("input_count")))
        with code.count(self.count) as position:
            array = self._argument(position)
            type = code.get(array, ArrayObject, "type")
            self._decline_if(code.compare(type, "!=", self._planned("array_type")))
            flags = code.b.and_(code.get(array, ArrayObject, "flags"), I32(_DENSE))
            self._decline_if(code.compare(flags, "!=", _DENSE))
            self._decline_if(code.compare(code.get(array, ArrayObject, "rank"), ">", MAX_RANK))
            dtypes = code.get(array, ArrayObject, "dtype"), self._dtype(position)
            is_equal = code.call_c("PyObject_RichCompareBool", I32, *dtypes, I32(_PY_EQ))
            self._decline_if(code.compare(is_equal, "!=", 1))

    def _running_pool(self) -> ir.Value:
        """Python starts the pool, at the first call and again after a fork."""
        code, pool = self.code, self.code.array([NULL], "pool")
        with code.only_if(code.compare(self._planned("pool"), "!=", NULL)):
            code.set_item(pool, 0, code.item(self._planned("pool"), 0, PTR))
            self._decline_if(code.compare(code.item(pool, 0, PTR), "==", NULL))
        return code.item(pool, 0, PTR)

    @contextmanager
    def _idle_frame(self) -> Generator[ir.Value]:
        code = self.code
        taken = code.call_c("PyObject_CallNoArgs", PTR, self._planned("take_idle"))
        self._decline_if(code.compare(taken, "==", NULL))
        yield self._address_in(taken)
        code.call_c("PyList_Append", I32, self._planned("idle"), taken)
        code.call_c("Py_DecRef", VOID, taken)

    def _describe(self, inputs: ir.Value) -> ir.Value:
        """Copies the shapes, which another thread could change. Gives a bound on the elements."""
        code, b = self.code, self.code.b
        total = code.array([0], "total")
        with code.count(self.count) as position:
            array, tensor = self._argument(position), _tensor(code, inputs, position)
            rank, elements = code.get(array, ArrayObject, "rank"), code.array([1], "elements")
            code.set(tensor, DLTensor, data=code.get(array, ArrayObject, "data"), ndim=rank)
            with code.count(b.sext(rank, I64)) as axis:
                size = code.item(code.get(array, ArrayObject, "shape"), axis)
                code.set_item(code.get(tensor, DLTensor, "shape"), axis, size)
                # An empty array may still have long axes, and so large results.
                size = code.call_c("llvm.umax.i64", I64, size, 1)
                code.set_item(elements, 0, b.mul(code.item(elements, 0), size))
            both = code.item(total, 0), code.item(elements, 0)
            code.set_item(total, 0, code.call_c("llvm.uadd.sat.i64", I64, *both))
        return code.item(total, 0)

    def _is_tiny(self, elements: ir.Value) -> ir.Value:
        return self.code.b.icmp_unsigned("<", elements, self._planned("tiny"))

    @contextmanager
    def _gil_released(self, unless: ir.Value) -> Generator[None]:
        code, state = self.code, self.code.array([NULL], "state")
        with code.only_if(code.b.not_(unless)):
            code.set_item(state, 0, code.call_c("PyEval_SaveThread", PTR))
        yield
        with code.only_if(code.b.not_(unless)):
            code.call_c("PyEval_RestoreThread", VOID, code.item(state, 0, PTR))

    def _raise(self, status: ir.Value, message: ir.Value) -> None:
        """Unless a signal handler already has."""
        code = self.code
        call = declare(code.module, "PyObject_CallFunction", PTR, [PTR, PTR], variadic=True)
        with code.only_if(code.compare(code.call_c("PyErr_Occurred", PTR), "==", NULL)):
            code.call(call, self._planned("fail"), code.text("iy"), status, message)

    def _results(self, outputs: ir.Value) -> ir.Value:
        """A list of arrays that own the outputs. If Python refuses one, all are freed: None."""
        code, count = self.code, self._planned("output_count")
        results = code.array([code.call_c("PyList_New", PTR, count)], "results")
        with code.count(count) as position:
            dtype = self._dtype(code.b.add(self.count, position))
            array = self._array(_tensor(code, outputs, position), dtype)
            listed = code.item(results, 0, PTR)
            are_made = code.b.and_(*(code.compare(item, "!=", NULL) for item in (listed, array)))
            with code.b.if_else(are_made) as (made, refused):
                with made:
                    code.call_c("PyList_SetItem", I32, listed, position, array)
                with refused:
                    code.call_c("PyErr_Clear", VOID)
                    code.call_c("Py_DecRef", VOID, listed)
                    code.call_c("Py_DecRef", VOID, array)
                    code.set_item(results, 0, NULL)
        with code.only_if(code.compare(code.item(results, 0, PTR), "==", NULL), likely=False):
            code.call_c("PyErr_Clear", VOID)
            code.set_item(results, 0, self._owned(self.none))
        return code.item(results, 0, PTR)

    def _array(self, tensor: ir.Value, dtype: ir.Value) -> ir.Value:
        """Its base is a capsule that releases the block. Null, with the block released, if none."""
        code, data = self.code, self.code.get(tensor, DLTensor, "data")
        block, made = code.offset(data, -BLOCK_HEADER), code.array([NULL], "made")
        capsule = code.call_c("PyCapsule_New", PTR, block, NULL, self.destructor)
        with code.only_if(code.compare(capsule, "==", NULL), likely=False):
            code.call(self.release, block)
        with code.only_if(code.compare(capsule, "!=", NULL), likely=True):
            layout = code.get(tensor, DLTensor, "ndim"), code.get(tensor, DLTensor, "shape"), NULL
            kind = self._planned("array_type"), self._owned(dtype)
            array = code.call_pointer(
                self._planned("new_array"), PTR, *kind, *layout, data, I32(_DENSE | WRITEABLE), NULL
            )
            with code.only_if(code.compare(array, "!=", NULL), likely=True):
                code.call_pointer(self._planned("set_base"), I32, array, self._owned(capsule))
            code.call_c("Py_DecRef", VOID, capsule)
            code.set_item(made, 0, array)
        return code.item(made, 0, PTR)


def _tensor(code: Code, tensors: ir.Value, position: ir.Value) -> ir.Value:
    return code.offset(tensors, code.b.mul(position, I64(ctypes.sizeof(DLTensor))))


def _capsule_destructor(module: ir.Module, release: ir.Function) -> ir.Function:
    code = define(module, "python.drop_result", VOID, capsule=PTR)
    code.call(release, code.call_c("PyCapsule_GetPointer", PTR, code.args[0], NULL))
    code.b.ret_void()
    return code.function


def _enter(module: ir.Module) -> None:
    code = define(
        module, ENTER, I32, exported=True, entry=PTR, context=PTR, inputs=PTR, outputs=PTR
    )
    state = code.call_c("PyEval_SaveThread", PTR)
    status = code.call_pointer(code.args[0], I32, *code.args[1:])
    code.call_c("PyEval_RestoreThread", VOID, state)
    code.b.ret(status)


def _poll(module: ir.Module) -> None:
    main_thread = ir.GlobalVariable(module, I64, MAIN_THREAD)
    main_thread.initializer, main_thread.type = I64(0), PTR
    code = define(module, POLL, I32, exported=True, context=PTR)
    with code.only_if(
        code.compare(code.call_c("pthread_self", I64), "!=", code.item(main_thread, 0))
    ):
        code.b.ret(I32(0))
    state = code.call_c("PyGILState_Ensure", I32)
    failed = code.call_c("PyErr_CheckSignals", I32)
    code.call_c("PyGILState_Release", VOID, state)
    code.b.ret(failed)
