"""A model of NumPy's own types compiles without ml_dtypes, and onnx stays whole."""

import onnx
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import run_python

CODE = """
import sys
import numpy as np
import anyshape

assert anyshape.compile(sys.argv[1])(np.array([3, 4])).tolist() == [4, 6]
assert "ml_dtypes" not in sys.modules

import onnx
dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT)
import ml_dtypes
assert (dtype, ml_dtypes.__spec__.name) == (np.float32, "ml_dtypes")
array = np.ones(2, ml_dtypes.bfloat16)
print(onnx.numpy_helper.to_array(onnx.numpy_helper.from_array(array)).itemsize)
"""


def test_a_compile_leaves_ml_dtypes_for_whoever_needs_it(tmp_path):
    onnx.save(onnx_model("int64[2] x", "y = Add(x, [1, 2])"), tmp_path / "m.onnx")
    assert run_python(CODE, tmp_path / "m.onnx") == "2\n"


BESIDE_A_THREAD = """
import sys, threading
import numpy as np

is_importing, found = threading.Event(), []

def use_bfloat16():
    is_importing.wait()
    import ml_dtypes
    found.append(np.dtype("bfloat16").itemsize)

class InTheMiddleOfOnnx:
    def find_spec(self, name, *_):
        if name == "onnx.checker":
            is_importing.set()

other = threading.Thread(target=use_bfloat16)
other.start()
sys.meta_path.insert(0, InTheMiddleOfOnnx())
import anyshape.frontend.onnx
other.join()
print(found)
"""


def test_another_thread_gets_the_real_module_meanwhile():
    assert run_python(BESIDE_A_THREAD) == "[2]\n"
