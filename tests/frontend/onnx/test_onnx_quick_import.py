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
