"""Quantises the benchmark models with ONNX Runtime's own tools, into the cache of models.py.

    python benchmarks/quantized.py                    # all of them
    python benchmarks/quantized.py minilm-int4        # prints the file's path

It needs `pip install onnxruntime onnx-ir sympy`, and for ResNet-50 what its export needs.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnx.version_converter
from models import CACHE, Feeds, exported_path, image_feeds, main, model_path
from optimized import save_by_session


def _to_four_bits(source: Path, path: Path, format: str) -> None:
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # The type int4 needs opset 21, which the quantiser would only claim.
    quantizer = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21),
        block_size=32,
        quant_format=QuantFormat[format],
        op_types_to_quantize=("MatMul", "Gather") if format == "QOperator" else ("MatMul",),
    )
    quantizer.process()
    quantizer.model.save_model_to_file(path)


def _to_normal_floats(source: Path, path: Path) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(path)


def _calibrate(source: Path, path: Path, format: str) -> None:
    from onnxruntime.quantization import (
        CalibrationDataReader,
        QuantFormat,
        QuantType,
        quantize_static,
    )

    class Images(CalibrationDataReader):
        batches = iter([image_feeds(2, 224, 224), image_feeds(2, 65, 97)])

        def get_next(self) -> Feeds | None:
            return next(self.batches, None)

    # With a full range, ONNX Runtime's own products saturate on a processor that lacks VNNI.
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(source, path, Images(), QuantFormat[format], **options)


QUANTIZED: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "minilm-int8-session": ("minilm-int8", save_by_session),
    "minilm-int4": ("minilm", partial(_to_four_bits, format="QOperator")),
    "minilm-int4-qdq": ("minilm", partial(_to_four_bits, format="QDQ")),
    "minilm-bnb4": ("minilm", _to_normal_floats),
    "resnet50-int8": ("resnet50-torchscript", partial(_calibrate, format="QOperator")),
    "resnet50-int8-qdq": ("resnet50-torchscript", partial(_calibrate, format="QDQ")),
}
"""By name: the model that it is made from, and the tool."""


def quantized_path(name: str) -> Path:
    """Gives the model's file, which is made if it is not at hand."""
    if not (path := exported_path(name)).exists():
        source, make = QUANTIZED[name]
        CACHE.mkdir(parents=True, exist_ok=True)
        make(model_path(source), unfinished := path.with_suffix(".partial.onnx"))
        unfinished.replace(path)
    return path


if __name__ == "__main__":
    main(__doc__, list(QUANTIZED), quantized_path)
