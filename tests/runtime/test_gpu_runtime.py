"""A GPU model from outside: device tensors, errors, memory, control flow and saving."""

import ctypes
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from tests.helpers.gpu_emulator import emulated
from tests.helpers.gpu_support import assert_close
from tests.helpers.support import EXAMPLES, compile_text

import anyshape
from anyshape import ops
from anyshape.runtime.cuda import arrays, driver, libraries
from anyshape.runtime.dlpack import capsule_pointer, tensor_in
from anyshape.tools import cli

TABLE = np.arange(40, dtype=np.float32).reshape(5, 8)


def on_gpu(*specs, **options):
    return lambda function: anyshape.compile(anyshape.function(*specs)(function), "cuda", **options)


@pytest.fixture(scope="module")
def doubled(gpu):
    return on_gpu("f32[n, m]")(lambda x: x * 2)


@pytest.fixture(scope="module")
def lookup(gpu):
    return on_gpu("i64[n]")(lambda ids: (ops.asarray(TABLE) + 1)[ids])


class Foreign:
    """A view of device memory from a library of which anyshape knows nothing but DLPack."""

    def __init__(self, base, view=None, device_id=0):
        device = driver.current_device()
        with device:
            self.memory = arrays.upload(device, base, driver.DEFAULT_STREAM)
        self.view, self.device_id, self.streams = base if view is None else view, device_id, []
        self.offset = self.view.ctypes.data - base.ctypes.data

    def __dlpack_device__(self):
        return 2, self.device_id

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.relocated(self.view.__dlpack__())

    def relocated(self, capsule):
        """An empty tensor has no address, as in torch."""
        tensor = tensor_in(capsule)
        tensor.data, tensor.byte_offset = self.memory.address if self.view.size else 0, self.offset
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule


class ReadOnly(Foreign):
    def __dlpack__(self, stream=None, max_version=None):
        if max_version is None:
            raise BufferError("only version 1 can say that a tensor is read-only")
        return self.relocated(self.view.__dlpack__(max_version=max_version))


def on_stream(array, handle):
    """A `DeviceArray` whose elements are still on their way, on the emulator's stream `handle`."""
    device = driver.current_device()
    with device:
        memory = arrays.upload(device, array, driver.Stream(handle))
    return arrays.DeviceArray(memory, array.shape, array.dtype)


def test_numpy_in_gives_numpy_out(doubled):
    for x in (TABLE, TABLE.T[::-1], TABLE[:0], TABLE.astype(">f4")):
        result = doubled(x)
        assert type(result) is np.ndarray and result.flags.writeable
        assert_close(result, (x * 2).astype(np.float32))


@pytest.mark.parametrize(
    "view",
    [TABLE, TABLE.ravel()[1:33].reshape(4, 8), TABLE.T, TABLE[::-2, 1:], TABLE[:0]],
    ids=["dense", "misaligned", "transposed", "strided", "empty"],
)
def test_a_device_tensor_gives_one(doubled, view):
    result = doubled(given := Foreign(TABLE, view))
    assert given.streams == [driver.LEGACY_STREAM]
    assert (result.shape, result.dtype, result.__dlpack_device__()) == (view.shape, "f4", (2, 0))
    assert_close(doubled(result).numpy(), view * 4)
    assert not result.memory.borrowers, "freeing it would wait for the whole device"
    with pytest.raises(TypeError, match="on the GPU"):
        np.asarray(result)


def test_a_read_only_device_tensor(doubled):
    assert_close(doubled(ReadOnly(TABLE, TABLE[1:])).numpy(), TABLE[1:] * 2)


def test_wrong_device_tensors_are_refused(doubled):
    with pytest.raises(anyshape.InputError, match="x has dtype int64, expected float32"):
        doubled(Foreign(np.zeros((2, 2), np.int64)))
    with pytest.raises(anyshape.InputError, match="x is on GPU 3, but the model is on GPU 0"):
        doubled(Foreign(TABLE, device_id=3))
    with pytest.raises(anyshape.InputError, match="x has rank 1"):
        doubled(Foreign(TABLE[0]))


def test_an_index_out_of_range_leaves_the_model_usable(lookup):
    for wrap in (np.array, lambda ids: Foreign(np.array(ids))):
        with pytest.raises(anyshape.InputError, match=r"test_gpu_runtime.py:\d+.*index 5 is out"):
            lookup(wrap([0, 5, 1] * 500))
        assert_close(lookup(np.array([4, -5])), TABLE[[4, 0]] + 1)


def test_running_out_of_memory_leaves_the_model_usable(gpu):
    model = on_gpu("i8[n]")(lambda x: x[:, None, None] * x[:, None] + x)
    with pytest.raises(anyshape.InputError, match=r"GPU is out of memory.* 512000000000 bytes"):
        model(np.ones(8000, np.int8))
    assert_close(model(np.ones(2, np.int8)), np.full((2, 2, 2), 2, np.int8))


def test_branches_and_loops_read_device_values(gpu):
    on_cpu, model = (anyshape.compile(EXAMPLES / "collatz.mlir", t) for t in ("cpu", "cuda"))
    for start in (1, 6, 27):
        assert_close(model(start), on_cpu(start))


def test_shapes_pass_in_and_out(gpu):
    text = """
    relax.func @main(%s: !relax.shape<[n, m]>, %t: i64[2])
        -> (!relax.shape<[n, m]>, !relax.shape<[?, ?]>) {
      %u = relax.call_packed "vm.builtin.tensor_to_shape"(%t) : (i64[2]) -> !relax.shape<[?, ?]>
      relax.return %s, %u : !relax.shape<[n, m]>, !relax.shape<[?, ?]>
    }"""
    model = compile_text(text, target="cuda")
    assert model((3, 4), Foreign(np.array([5, 6]))) == ((3, 4), (5, 6))
    with pytest.raises(anyshape.InputError, match="negative size -6"):
        model((3, 4), np.array([5, -6]))


def test_python_functions_get_copies_on_the_host(gpu):
    text = """
    relax.func @main(%x: f32[n]) -> f32[?] {
      %y = relax.call_dps "negate"(%x) : (f32[n]) -> f32[n]
      %z = relax.call_packed "twice"(%y) : (f32[n]) -> f32[?]
      relax.return %z : f32[?]
    }"""
    externs = {"negate": lambda x, out: np.negative(x, out), "twice": lambda x: np.tile(x, 2)}
    model = compile_text(text, target="cuda", externs=externs)
    assert_close(model(TABLE[1]), -np.tile(TABLE[1], 2))
    assert_close(model(Foreign(TABLE[1, :0])).numpy(), TABLE[1, :0])
    externs["twice"] = ctypes.CDLL(None).abs
    with pytest.raises(anyshape.CompileError, match="twice is a C function"):
        compile_text(text, target="cuda", externs=externs)


def test_a_model_is_saved_and_pickled_with_its_weights(lookup, tmp_path):
    lookup.save(path := tmp_path / "lookup.anyshape")
    for again in (anyshape.load(path), pickle.loads(pickle.dumps(lookup))):
        assert_close(again(Foreign(np.array([3]))).numpy(), TABLE[[3]] + 1)


def test_threads_share_a_model(lookup):
    def call(number):
        try:
            return lookup(np.full(50, number % 7))[-1, 0]
        except anyshape.InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(42))) == [1, 9, 17, 25, 33, None, None] * 6


def test_the_command_takes_the_target(gpu, capsys):
    first = len(gpu.launches) if gpu else 0
    arguments = [str(EXAMPLES / "tile.mlir"), "--dim", "n=2", "--dim", "m=3", "--target", "cuda"]
    assert cli.main(["run", *arguments]) == 0
    assert "float32[2, 6]" in capsys.readouterr().out
    assert not gpu or gpu.launches[first:]


def test_a_result_is_lent_in_order_and_all_memory_is_freed():
    with emulated() as gpu:
        model = on_gpu("f32[n, 8]", tf32=True)(lambda x: ops.exp(x @ TABLE.T) @ TABLE)
        result = model(on_stream(TABLE / 999, driver.LEGACY_STREAM))
        assert {stream for _, stream in gpu.launches[-2:]} == {driver.LEGACY_STREAM}
        capsule, address = result.__dlpack__(stream=77), result.memory.address
        assert (tensor_in(capsule).data, tensor_in(capsule).device_type) == (address, 2)
        with (device := driver.current_device()):
            seen = arrays.download(device, address, (5, 8), TABLE.dtype, driver.Stream(77))
        assert_close(seen, np.exp(TABLE / 999 @ TABLE.T) @ TABLE)
        assert gpu.math_modes == [3 | 16]
        del model, result
        gc.collect()
        assert gpu.held_at_trim == [address]
        del capsule
        gpu.finish()
        assert not gpu.allocations


def test_work_keeps_its_order_across_streams():
    with emulated() as gpu:
        model = on_gpu("f32[n, 8]", "f32[n, 8]")(
            lambda x, y: ops.softmax(x * 0.1) @ TABLE.T + y[:, :5]
        )
        expected = model(TABLE, TABLE)
        # One context, and so one arena, serves each stream in turn.
        results = [model(on_stream(TABLE, a), on_stream(TABLE, b)) for a, b in ((7, 7), (8, 9))]
        # A pinned array is read when the copy runs.
        gpu.pinned.add((pinned := TABLE.copy()).ctypes.data)
        results.append(model(on_stream(TABLE, 10), pinned))
        pinned[...] = 0
        for result in reversed(results):
            assert_close(result.numpy(), expected)


def test_a_library_is_asked_for_its_stream(monkeypatch):
    def use_stream(handle):
        stream = SimpleNamespace(ptr=handle)
        cuda = SimpleNamespace(get_current_stream=lambda device: stream)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Foreign, cuda=cuda))

    with emulated() as gpu:
        model, given = on_gpu("f32[n, m]")(lambda x: x * 2), Foreign(TABLE)
        gpu.finish()
        # The per-thread stream would be another one for the thread that frees the result.
        for current, used, told in ((7, 7, -1), (0, 1, -1), (driver.PER_THREAD_STREAM, 1, 1)):
            use_stream(current)
            assert_close(model(given).numpy(), TABLE * 2)
            assert (gpu.launches[-1][1], given.streams[-1]) == (used, told)
        # No context is left on a stream that is not this GPU's, which the emulator would refuse.
        use_stream(10**6)
        with pytest.raises(anyshape.InputError, match="x is on GPU 1"):
            model(Foreign(TABLE, device_id=1))


def test_a_stream_outlives_the_memory_that_is_freed_on_it():
    with emulated() as gpu:
        model = on_gpu("f32[n, m]")(lambda x: x * 2)
        try:
            model(TABLE[0])
        except anyshape.InputError as error:
            error.cycle = error, model
        del model
        gc.collect()
        gpu.finish()
        assert not gpu.allocations


def test_a_capsule_of_a_later_major_version_is_refused(doubled):
    class Later:
        def __init__(self, inner, major):
            self.inner, self.major, self.__dlpack_device__ = inner, major, inner.__dlpack_device__

        def __dlpack__(self, **options):
            capsule = self.inner.__dlpack__(**options)
            version = capsule_pointer(capsule, b"dltensor_versioned")
            (ctypes.c_uint32 * 2).from_address(version)[:] = self.major, 9
            return capsule

    for producer in (TABLE, ReadOnly(TABLE)):
        assert doubled(Later(producer, 1)).shape == TABLE.shape
        with pytest.raises(anyshape.InputError, match=r"gives version 2\.9 of DLPack"):
            doubled(Later(producer, 2))


def test_a_driver_that_is_older_than_cublas_is_refused():
    with emulated() as gpu:
        gpu.version = 12080
        with pytest.raises(anyshape.CompileError, match=r"CUDA 13 or later, and this .* 12\.8"):
            anyshape.compile(EXAMPLES / "tile.mlir", "cuda")


def test_no_driver_no_gpu_and_no_cublas_are_said_plainly(monkeypatch):
    with emulated() as gpu:
        gpu.has_device = False
        with pytest.raises(anyshape.CompileError, match="the target 'cuda' finds no GPU"):
            anyshape.compile(EXAMPLES / "tile.mlir", "cuda")
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    with pytest.raises(anyshape.CompileError, match=r'cuBLAS.*pip install "anyshape\[cuda\]"'):
        _LOAD_BLAS()
    monkeypatch.setattr(libraries, "load_driver", _LOAD_DRIVER)
    monkeypatch.setattr(libraries, "_DRIVER", "libabsent.so")
    monkeypatch.setattr(driver, "_driver", cache(driver._driver.__wrapped__))
    with pytest.raises(anyshape.CompileError, match="the target 'cuda' needs NVIDIA's driver"):
        anyshape.compile(EXAMPLES / "tile.mlir", "cuda")


_LOAD_BLAS, _LOAD_DRIVER = libraries.load_blas, libraries.load_driver
