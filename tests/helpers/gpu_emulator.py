"""A GPU for tests: a stand-in for the driver and for cuBLAS, which runs device code on the host.

All else is the product's own: the schedules, the device's LLVM IR, the host code and the runtime.
Device memory starts as NaN, ends at a page that cannot be read, and is closed to the host.
Work on a stream is put off until something waits for it, so a missing wait gives a wrong result.
"""

import ctypes
import mmap
import re
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from contextlib import contextmanager
from ctypes import c_int32, c_int64, c_void_p
from functools import cache
from itertools import count
from pathlib import Path

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from anyshape.lowering.cuda import backend
from anyshape.lowering.target import Target
from anyshape.runtime.collector import collector_paused
from anyshape.runtime.cuda import driver, libraries
from anyshape.runtime.jit import initialize_llvm, link

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NO_CONTEXT = 1, 2, 100, 201
MEMORY_SIZE = 2**30
_FIRST_HANDLE = 100
"""A lower number is a default stream, or one that a test has made up."""
_SPACE, _PAGE, _ALIGNMENT = 2**36, mmap.PAGESIZE, 16
_BLAS_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}

_LIBC = ctypes.CDLL(None)
_LIBC.mmap.restype = c_void_p


@cache
def _grid():
    if shutil.which("cc") is None:
        pytest.skip("the GPU emulator needs a C compiler")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("gpu_grid.c"), Path(folder, "grid.so")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-lm", "-o", library], check=True)
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def _for_host(llvm_ir):
    """Each kernel also gets an entry that takes its arguments as a launch passes them.

    Gives the library, and how many parameters each kernel has.
    """
    target = Target.host()
    text = re.sub(r'target triple = ".*"', f'target triple = "{target.triple}"', llvm_ir)
    text = re.sub(r"llvm\.nvvm\.([\w.]+)", lambda m: "emulated_" + m[1].replace(".", "_"), text)
    text = re.sub(r"!nvvm.annotations.*", "", text)
    text = re.sub(r'declare (\{.*\}) @"emulated_(\w+)"\((.*)\).*', _through_memory, text)
    counts = {}
    for name, parameters in re.findall(r'define ptx_kernel void @"(\w+)"\((.*)\)', text):
        types = [parameter.split()[0] for parameter in parameters.split(", ")]
        text += f"\ndefine void @enter_{name}(ptr %all) {{\n"
        for i, type in enumerate(types):
            text += f"%s{i} = getelementptr ptr, ptr %all, i64 {i}\n%p{i} = load ptr, ptr %s{i}\n"
            text += f"%v{i} = load {type}, ptr %p{i}\n"
        arguments = ", ".join(f"{type} %v{i}" for i, type in enumerate(types))
        text += f"call void @{name}({arguments})\nret void\n}}\n"
        counts[name] = len(types)
    with llvm.create_context() as context:
        module = llvm.parse_assembly(text.replace("ptx_kernel ", ""), context)
        with module:
            module.verify()
            return link(_machine().emit_object(module), [f"enter_{x}" for x in counts]), counts


def _through_memory(declaration):
    """Defines an intrinsic that gives several values, which a C function cannot return."""
    results, name, parameters = declaration.groups()
    operands = "{" + re.sub(r' %"[^"]*"', "", parameters) + "}"
    lines = [f"%in = alloca {operands}", f"%out = alloca {results}"]
    for i, parameter in enumerate(parameters.split(", ")):
        lines += [f"%at{i} = getelementptr {operands}, ptr %in, i32 0, i32 {i}"]
        lines += [f"store {parameter}, ptr %at{i}"]
    lines += [f"call void @warp_{name}(ptr %in, ptr %out)", f"%all = load {results}, ptr %out"]
    head = f"declare void @warp_{name}(ptr, ptr)\ndefine {results} @emulated_{name}({parameters})"
    return "\n".join([head + " {", *lines, f"ret {results} %all", "}"])


@cache
def _machine():
    """It does not optimise, because the tests spend longer compiling than running."""
    initialize_llvm()
    # The selector that level 0 defaults to reads 16 bytes for a scalar operand of a `select`.
    llvm.set_option("", "-fast-isel=false")
    host = Target.host()
    return llvm.Target.from_triple(host.triple).create_target_machine(
        host.cpu, host.feature_string, opt=0, reloc="pic", codemodel="small"
    )


def _put(address, value):
    c_int64.from_address(address).value = value


def entry(*types):
    """Makes a method one of the library's C functions. It gives a status, or None for success."""

    def mark(method):
        method.types = [{"i": c_int32, "p": c_int64}[letter] for letter in "".join(types)]
        return method

    return mark


class _Queue:
    """The work of one stream."""

    def __init__(self):
        self.pending, self.done = deque(), 0

    def mark(self):
        """A function that does all that is queued by now."""
        stop = self.done + len(self.pending)

        def catch_up():
            while self.done < stop:
                self.done += 1
                self.pending.popleft()()

        return catch_up


class Emulator:
    def __init__(self):
        self.launches, self.products, self.errors = [], [], []
        self.allocations, self.has_device, self.math_modes = {}, True, []
        self.version = 13000
        self.pinned = set()
        """The addresses of host arrays that a copy reads when it runs, not when it is queued."""
        self.held_at_trim = None
        self._handles, self._objects, self._queues = count(_FIRST_HANDLE), {}, {}
        self._lock, self._thread = threading.RLock(), threading.local()
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | 0x4000  # MAP_NORESERVE
        self._start = self._end = _LIBC.mmap(None, c_int64(_SPACE), 0, flags, -1, c_int64(0))
        self.functions = type("Functions", (), {})()
        for name, method in vars(Emulator).items():
            if hasattr(method, "types"):
                function = ctypes.CFUNCTYPE(c_int32, *method.types)(self._guarded(name, method))
                # As a real library's, it does not know what it takes.
                plain = ctypes.CFUNCTYPE(c_int32)(ctypes.cast(function, c_void_p).value)
                plain.argtypes, plain.kept = None, function
                setattr(self.functions, name, plain)

    def _guarded(self, name, method):
        needs_context = not re.match("cu(Init|Driver|Device|Get|CtxPush|CtxGet)", name)

        def call(*args):
            if needs_context and not getattr(self._thread, "depth", 0):
                return NO_CONTEXT
            # A finalizer that called the driver would cut into the work at hand.
            with self._lock, collector_paused():
                try:
                    return method(self, *args) or 0
                except Exception as error:
                    self.errors.append(f"{name}: {error!r}")
                    return INVALID_VALUE

        return call

    @contextmanager
    def opened(self):
        """Lets code on the host touch device memory."""
        with self._lock:
            spans = [(first, length) for first, length, _ in self.allocations.values()]
            for first, length in spans:
                _LIBC.mprotect(c_void_p(first), c_int64(length), mmap.PROT_READ | mmap.PROT_WRITE)
            try:
                yield
            finally:
                _LIBC.mprotect(c_void_p(self._start), c_int64(self._end - self._start), 0)

    def _new(self, place, value=None):
        self._objects[handle := next(self._handles)] = value
        _put(place, handle)

    def _forget(self, handle):
        del self._objects[handle]

    def _queue(self, stream):
        assert stream < _FIRST_HANDLE or stream in self._objects, "the stream has been destroyed"
        return self._queues.setdefault(stream, _Queue())

    def _later(self, stream, work, *args):
        self._queue(stream).pending.append(lambda: work(*args))

    @entry()
    def cuCtxSynchronize(self):
        for queue in reversed(list(self._queues.values())):
            queue.mark()()

    cuStreamSynchronize = entry("p")(lambda self, stream: self._queue(stream).mark()())
    cuEventSynchronize = entry("p")(lambda self, event: self._objects[event]())
    cuMemPoolSetAttribute = entry()(lambda self: 0)
    cuDevicePrimaryCtxRetain = cuMemPoolCreate = entry("p")(lambda self, place: self._new(place))
    cuStreamCreate = cuEventCreate = cublasCreate_v2 = cuMemPoolCreate
    cuStreamDestroy_v2 = cuEventDestroy_v2 = entry("p")(lambda self, handle: self._forget(handle))
    cuModuleUnload = cublasDestroy_v2 = cuEventDestroy_v2
    cuInit = entry()(lambda self: 0 if self.has_device else NO_DEVICE)
    cuDriverGetVersion = entry("p")(lambda self, place: _put(place, self.version))
    cuDeviceGetAttribute = entry("p")(lambda self, place: _put(place, 9))
    cuDeviceTotalMem_v2 = entry("p")(lambda self, place: _put(place, MEMORY_SIZE))
    cuCtxGetDevice = entry()(lambda self: NO_CONTEXT)
    cublasSetMathMode = entry("pi")(lambda self, _, mode: self.math_modes.append(mode))

    @entry("p")
    def cuDeviceGetName(self, place):
        ctypes.memmove(place, b"emulator", 8)

    @entry("ip")
    def cuGetErrorString(self, status, place):
        self._text = ctypes.create_string_buffer(b"an emulated error")
        _put(place, ctypes.addressof(self._text))

    @entry()
    def cuCtxPushCurrent_v2(self):
        self._thread.depth = getattr(self._thread, "depth", 0) + 1

    @entry()
    def cuCtxPopCurrent_v2(self):
        self._thread.depth -= 1

    @entry("pp")
    def cuEventRecord(self, event, stream):
        self._objects[event] = self._queue(stream).mark()

    @entry("pp")
    def cuStreamWaitEvent(self, stream, event):
        self._later(stream, self._objects[event])

    @entry("pp")
    def cublasSetStream_v2(self, handle, stream):
        self._objects[handle] = stream

    @entry()
    def cuMemPoolTrimTo(self):
        self.held_at_trim = list(self.allocations)

    def _has_room(self, size):
        return sum(used for _, _, used in self.allocations.values()) + size <= MEMORY_SIZE

    @entry("pp")
    def cuMemAlloc_v2(self, place, size):
        if not self._has_room(size):
            self.cuCtxSynchronize()
        if not self._has_room(size):
            return OUT_OF_MEMORY
        length = -(-size // _PAGE) * _PAGE
        first, self._end = self._end, self._end + length + 16 * _PAGE
        address = (first + length - size) // _ALIGNMENT * _ALIGNMENT
        self.allocations[address] = first, length, size
        with self.opened():
            ctypes.memset(first, 0xFF, length)
        _put(place, address)
        return None

    @entry("p")
    def cuMemFree_v2(self, address):
        first, length, size = self.allocations[address]
        with self.opened():
            around = ctypes.string_at(first, address - first)
            around += ctypes.string_at(address + size, first + length - address - size)
        del self.allocations[address]
        _LIBC.madvise(c_void_p(first), c_int64(length), mmap.MADV_DONTNEED)
        assert not around.strip(b"\xff"), "a kernel wrote outside its buffer"

    cuMemAllocFromPoolAsync = cuMemAlloc_v2

    @entry("pp")
    def cuMemFreeAsync(self, address, stream):
        self._later(stream, self.cuMemFree_v2, address)

    @entry("pp")
    def cuMemHostAlloc(self, place, size):
        memory = ctypes.create_string_buffer(size)
        self._objects[ctypes.addressof(memory)] = memory
        _put(place, ctypes.addressof(memory))

    cuMemFreeHost = cuEventDestroy_v2

    @entry("pppp")
    def cuMemcpyAsync(self, target, source, size, stream):
        if not self._start <= source < self._end and source not in self.pinned:
            source = ctypes.string_at(source, size)
        self._later(stream, self._copy, target, source, size)

    def _copy(self, target, source, size):
        with self.opened():
            ctypes.memmove(target, source, size)

    @entry("pp")
    def cuModuleLoadData(self, place, image):
        _grid()
        self._new(place, _for_host(ctypes.string_at(image).decode()))

    @entry("ppp")
    def cuModuleGetFunction(self, place, module, name):
        name = ctypes.string_at(name).decode()
        library, counts = self._objects[module]
        self._new(place, (name, library, counts[name]))

    @entry("p", "iii", "iii", "ipp")
    def cuLaunchKernel(self, function, blocks, _y, _z, threads, _v, _w, _shared, stream, arguments):
        assert blocks > 0 and 0 < threads <= 1024
        name, library, count = self._objects[function]
        self.launches.append((name, stream))
        values = [c_int64.from_address(x).value for x in (c_int64 * count).from_address(arguments)]
        self._later(stream, self._run, name, library, list(map(c_int64, values)), blocks, threads)

    def _run(self, name, library, values, blocks, threads):
        places = (c_void_p * len(values))(*map(ctypes.addressof, values))
        with self.opened():
            diverged = _grid().run_grid(c_void_p(library[f"enter_{name}"]), places, blocks, threads)
        assert not diverged, f"the threads of {name} do not all reach a barrier or a shuffle"

    @entry("pii", "iii", "p", "pii", "pii", "p", "pii", "ii")
    def cublasGemmEx(self, *args):
        a, b, c = args[7:10], args[10:13], args[14:17]
        self._gemm(*args[:7], *a, 0, *b, 0, args[13], *c, 0, 1)

    @entry("pii", "iii", "p", "piip", "piip", "p", "piip", "iii")
    def cublasGemmStridedBatchedEx(self, *args):
        self._gemm(*args[:-2])

    def _gemm(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        def matrices(address, type, pitch, step, rows, columns, is_flipped):
            rows, columns = (columns, rows) if is_flipped else (rows, columns)
            assert pitch >= rows, "the leading dimension is too small"
            dtype = np.dtype(_BLAS_TYPES[type])
            size = ((batch - 1) * step + (columns - 1) * pitch + rows) * dtype.itemsize
            strides = np.array([step, 1, pitch]) * dtype.itemsize
            memory = (ctypes.c_char * size).from_address(address)
            view = np.ndarray((batch, rows, columns), dtype, memory, 0, strides)
            return view.swapaxes(1, 2) if is_flipped else view

        batch = rest[-1]
        self.products.append((batch, m, n, k))
        scalar = ctypes.c_double if rest[1] == 1 else ctypes.c_float
        assert (scalar.from_address(alpha).value, scalar.from_address(rest[8]).value) == (1, 0)

        def multiply():
            with self.opened(), np.errstate(all="ignore"):
                a, b = matrices(*rest[:4], m, k, flip_a), matrices(*rest[4:8], k, n, flip_b)
                matrices(*rest[9:13], m, n, False)[...] = a.astype(float) @ b.astype(float)

        self._later(self._objects[handle], multiply)

    def finish(self):
        """Does all the work that nothing has waited for."""
        with self._lock, collector_paused():
            self.cuCtxSynchronize()


_EMULATORS = []
"""Kept for good: models that outlive a test still call theirs when they go."""


@contextmanager
def emulated():
    """Inside, `target="cuda"` means the emulator."""
    _grid()
    _EMULATORS.append(emulator := Emulator())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libraries, "load_driver", lambda: emulator.functions)
        patch.setattr(libraries, "load_blas", lambda: emulator.functions)
        patch.setattr(backend, "ptx_of", lambda llvm_ir: llvm_ir)
        for name in ("_driver", "_device"):
            patch.setattr(driver, name, cache(getattr(driver, name).__wrapped__))
        yield emulator
    emulator.finish()
    assert not emulator.errors
