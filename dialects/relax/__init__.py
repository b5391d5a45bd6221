"""Tensor programs whose sizes are expressions in their types."""

from xdsl.ir import Dialect

from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.calls import SHAPE_OF, TENSOR_TO_SHAPE, CallDpsOp, CallOp, CallPackedOp
from anyshape.dialects.relax.constants import BytesAttr, ConstantMaterializer, ConstantOp, FileAttr
from anyshape.dialects.relax.control import (
    IfOp,
    LoopOp,
    RefCreateOp,
    RefReadOp,
    RefWriteOp,
    TupleGetOp,
    TupleOp,
    YieldOp,
)
from anyshape.dialects.relax.convolution import ConvOp
from anyshape.dialects.relax.effects import FunctionalOp
from anyshape.dialects.relax.elementwise import ELEMENTWISE, CastOp
from anyshape.dialects.relax.indexing import GatherAlongOp, GatherOp, ScatterAlongOp, ScatterOp
from anyshape.dialects.relax.movement import (
    ConcatOp,
    ExpandOp,
    IotaOp,
    ReshapeOp,
    SizesOp,
    SliceOp,
    TransposeOp,
)
from anyshape.dialects.relax.reductions import REDUCTIONS, MatmulOp, SoftmaxOp
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.scans import CumulativeOp
from anyshape.dialects.relax.sorting import ArgsortOp
from anyshape.dialects.relax.stepped import SteppedOp
from anyshape.dialects.relax.structure import (
    PRIVATE,
    AssertOp,
    DataflowOp,
    FuncOp,
    MatchShapeOp,
    OutputOp,
    ReturnOp,
    ShapeOp,
)
from anyshape.dialects.relax.tensor_op import TensorOp
from anyshape.dialects.relax.value_dependent import NonzeroOp, UniqueOp, ValueDependentOp
from anyshape.dialects.types import RefType, ShapeType, TensorType, TupleType

RELAX = Dialect(
    "relax",
    [
        *(FuncOp, ReturnOp, DataflowOp, OutputOp, MatchShapeOp, AssertOp, ShapeOp, ConstantOp),
        *(CallOp, CallPackedOp, CallDpsOp),
        *(IfOp, LoopOp, YieldOp, TupleOp, TupleGetOp, RefCreateOp, RefReadOp, RefWriteOp),
        *(*ELEMENTWISE.values(), CastOp),
        *(*REDUCTIONS.values(), SoftmaxOp, MatmulOp, ConvOp),
        *(ReshapeOp, TransposeOp, ExpandOp, SliceOp, ConcatOp, SizesOp, IotaOp),
        *(GatherOp, GatherAlongOp, ScatterOp, ScatterAlongOp, CumulativeOp, ArgsortOp),
        *(NonzeroOp, UniqueOp),
    ],
    [TensorType, ShapeType, TupleType, RefType, BytesAttr, FileAttr],
    [ConstantMaterializer()],
)

__all__ = [
    "ELEMENTWISE",
    "PRIVATE",
    "REDUCTIONS",
    "RELAX",
    "SHAPE_OF",
    "TENSOR_TO_SHAPE",
    "ArgsortOp",
    "AssertOp",
    "BytesAttr",
    "CallDpsOp",
    "CallOp",
    "CallPackedOp",
    "CastOp",
    "ChecksResults",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "CumulativeOp",
    "DataflowOp",
    "ExpandOp",
    "FileAttr",
    "FuncOp",
    "FunctionalOp",
    "GatherAlongOp",
    "GatherOp",
    "IfOp",
    "IotaOp",
    "LoopOp",
    "MatchShapeOp",
    "MatmulOp",
    "NonzeroOp",
    "OutputOp",
    "RefCreateOp",
    "RefReadOp",
    "RefType",
    "RefWriteOp",
    "Requirements",
    "ReshapeOp",
    "ReturnOp",
    "ScatterAlongOp",
    "ScatterOp",
    "ShapeOp",
    "ShapeType",
    "SizesOp",
    "SliceOp",
    "SoftmaxOp",
    "SteppedOp",
    "TensorOp",
    "TensorType",
    "TransposeOp",
    "TupleGetOp",
    "TupleOp",
    "TupleType",
    "UniqueOp",
    "ValueDependentOp",
    "YieldOp",
]
