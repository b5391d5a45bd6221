"""A Python builtin that calls an entry in a fraction of the time that ctypes takes.

It is the same for every model, and reads what differs from a `Plan`. It takes only plain, dense
arrays of the right dtypes, and answers None to anything else, which leaves conversions and their
errors to Python. It uses only the stable C interfaces of Python and NumPy.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_char, c_int64, c_void_p

from llvmlite import ir

from anyshape.lowering.llvm import result_pool
from anyshape.lowering.llvm.code import Code, declare, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.types import I32, I64, PTR, VOID
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Int32, Pointer
from anyshape.runtime import python_abi
from anyshape.runtime.abi import BLOCK_HEADER, MAX_RANK, DLTensor
from anyshape.runtime.python_abi import ArrayObject, Frame, Plan, StackBounds

_Object = Bytes
_PY_EQ = 2
_DENSE = python_abi.C_CONTIGUOUS | python_abi.ALIGNED


def call_module(triple: str) -> ir.Module:
    module = ir.Module("python")
    module.triple = triple
    for function in (result_pool.allocate, result_pool.release, _call, _enter, _poll):
        function.emit(module)
    return module


@native(python_abi.CALL, exported=True)
def _call(code: Code, owner: _Object, arrays: Pointer[c_void_p], count: Int) -> _Object:
    plan = _address_in(code, owner).cast(Plan)
    _check_arrays(code, plan, arrays, count)
    bounds = platform_of(code).thread_local(plan.stack_key).cast(StackBounds)
    _decline_if(code, bounds == NULL)
    pool = _running_pool(code, plan)
    with _idle_frame(code, plan) as frame:
        context, inputs, outputs = frame.context, frame.inputs, frame.outputs
        context.set(pool=pool, stack_limit=bounds.stack_limit, stack_end=bounds.stack_end)
        elements = _describe(code, plan, arrays, count, inputs)
        with _gil_released(code, unless=elements.below(plan.tiny)):
            status = plan.entry(context, inputs, outputs, returns=I32)
        answer = code.variable(NULL, "answer")
        with code.if_else(status == 0) as (succeeded, failed):
            with succeeded:
                answer.value = _results(code, plan, outputs, count)
            with failed:
                _raise(code, plan, status, context.message)
    return answer.value


def _address_in(code: Code, tuple: _Object) -> Bytes:
    return code.call_c("PyLong_AsVoidPtr", PTR, code.call_c("PyTuple_GetItem", PTR, tuple, 0))


def _new_reference(code: Code, value: _Object) -> _Object:
    code.call_c("Py_IncRef", VOID, value)
    return value


def _declined(code: Code) -> _Object:
    """Drops any exception, and gives None, which sends the caller the slow way."""
    code.call_c("PyErr_Clear", VOID)
    none = code.static(c_char, "_Py_NoneStruct", "external")
    if code.platform.system == "windows":
        none.raw.storage_class = "dllimport"  # pyright: ignore[reportAttributeAccessIssue]
    return _new_reference(code, none)


def _decline_if(code: Code, condition: Int) -> None:
    with code.only_if(condition, likely=False):
        code.ret(_declined(code))


def _check_arrays(code: Code, plan: Pointer[Plan], arrays: Pointer[c_void_p], count: Int) -> None:
    _decline_if(code, count != plan.input_count)
    with code.count(count) as position:
        array = (arrays[position] + plan.array_offset).cast(ArrayObject)
        _decline_if(code, array.python_type != plan.array_type)
        _decline_if(code, (array.flags & _DENSE) != _DENSE)
        _decline_if(code, array.rank > MAX_RANK)
        dtypes = array.dtype, code.call_c("PyTuple_GetItem", PTR, plan.dtypes, position)
        _decline_if(code, code.call_c("PyObject_RichCompareBool", I32, *dtypes, I32(_PY_EQ)) != 1)


def _running_pool(code: Code, plan: Pointer[Plan]) -> Bytes:
    """Gives the pool, or null for one thread. Python starts it, at first and after a fork."""
    pool = code.variable(NULL, "pool")
    with code.only_if(plan.pool):
        pool.value = plan.pool.value
        _decline_if(code, pool.value == NULL)
    return pool.value


@contextmanager
def _idle_frame(code: Code, plan: Pointer[Plan]) -> Generator[Pointer[Frame]]:
    taken = code.call_c("PyObject_CallNoArgs", PTR, plan.take_idle)
    _decline_if(code, taken == NULL)
    yield _address_in(code, taken).cast(Frame)
    code.call_c("PyList_Append", I32, plan.idle, taken)
    code.call_c("Py_DecRef", VOID, taken)


def _describe(
    code: Code,
    plan: Pointer[Plan],
    arrays: Pointer[c_void_p],
    count: Int,
    inputs: Pointer[DLTensor],
) -> Int:
    """Copies the shapes, which another thread could change. Gives a bound on the elements."""
    total = code.variable(0, "total")
    with code.count(count) as position:
        array, tensor = (arrays[position] + plan.array_offset).cast(ArrayObject), inputs[position]
        rank, elements = array.rank, code.variable(1, "elements")
        tensor.set(data=array.data, ndim=rank)
        with code.count(rank.to(I64)) as axis:
            tensor.shape[axis] = size = array.shape[axis]
            # An empty array may still have long axes, and so large results.
            elements.value *= code.call_c("llvm.umax.i64", I64, size, 1)
        total.value = code.call_c("llvm.uadd.sat.i64", I64, total.value, elements.value)
    return total.value


@contextmanager
def _gil_released(code: Code, unless: Int) -> Generator[None]:
    state = code.variable(NULL, "state")
    with code.only_if(~unless):
        state.value = code.call_c("PyEval_SaveThread", PTR)
    yield
    with code.only_if(~unless):
        code.call_c("PyEval_RestoreThread", VOID, state.value)


def _raise(code: Code, plan: Pointer[Plan], status: Int32, message: Bytes) -> None:
    """Raises the call's error, unless a signal handler has raised one already."""
    call = declare(code.module, "PyObject_CallFunction", PTR, [PTR, PTR], variadic=True)
    with code.only_if(code.call_c("PyErr_Occurred", PTR) == NULL):
        code.call(call, plan.fail, "iy", status, message)


def _results(
    code: Code, plan: Pointer[Plan], outputs: Pointer[DLTensor], input_count: Int
) -> _Object:
    """Lists arrays that own the outputs. If Python refuses one, it frees them all and declines."""
    count = plan.output_count
    results = code.variable(code.call_c("PyList_New", PTR, count), "results")
    with code.count(count) as position:
        dtype = code.call_c("PyTuple_GetItem", PTR, plan.dtypes, input_count + position)
        array = _array(code, plan, outputs[position], dtype)
        with code.if_else((results.value != NULL) & (array != NULL)) as (made, refused):
            with made:
                code.call_c("PyList_SetItem", I32, results.value, position, array)
            with refused:
                code.call_c("PyErr_Clear", VOID)
                code.call_c("Py_DecRef", VOID, results.value)
                code.call_c("Py_DecRef", VOID, array)
                results.value = NULL
    with code.only_if(results.value == NULL, likely=False):
        results.value = _declined(code)
    return results.value


def _array(code: Code, plan: Pointer[Plan], tensor: Pointer[DLTensor], dtype: _Object) -> _Object:
    """Makes an array whose base releases the block. Failing that, it releases it and gives null."""
    data, made = tensor.data, code.variable(NULL, "made")
    block = data.offset(-BLOCK_HEADER)
    capsule = code.call_c("PyCapsule_New", PTR, block, NULL, _drop_result.emit(code.module))
    with code.only_if(capsule == NULL, likely=False):
        result_pool.release(code, block)
    with code.only_if(capsule, likely=True):
        layout, flags = (tensor.ndim, tensor.shape, NULL), I32(_DENSE | python_abi.WRITEABLE)
        kind = plan.array_type, _new_reference(code, dtype)
        made.value = array = plan.new_array(*kind, *layout, data, flags, NULL, returns=PTR)
        with code.only_if(array, likely=True):
            plan.set_base(array, _new_reference(code, capsule), returns=I32)
        code.call_c("Py_DecRef", VOID, capsule)
    return made.value


@native("python.drop_result")
def _drop_result(code: Code, capsule: _Object) -> None:
    result_pool.release(code, code.call_c("PyCapsule_GetPointer", PTR, capsule, NULL))


@native(python_abi.ENTER, exported=True)
def _enter(code: Code, entry: Bytes, context: Bytes, inputs: Bytes, outputs: Bytes) -> Int32:
    state = code.call_c("PyEval_SaveThread", PTR)
    status = entry(context, inputs, outputs, returns=I32)
    code.call_c("PyEval_RestoreThread", VOID, state)
    return status


@native(python_abi.POLL, exported=True)
def _poll(code: Code, context: Bytes) -> Int32:
    main_thread = code.static(c_int64, python_abi.MAIN_THREAD, linkage="")
    code.return_if(platform_of(code).thread_id() != main_thread.value, 0)
    state = code.call_c("PyGILState_Ensure", I32)
    failed = code.call_c("PyErr_CheckSignals", I32)
    code.call_c("PyGILState_Release", VOID, state)
    return failed
