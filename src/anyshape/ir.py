"""Builds and rewrites anyshape's IR directly: the builders, passes, types and tensor functions.

The tensor functions take and give `Value`s, inside the `with` block of a builder.
"""

# `a as a` tells type checkers that the name is exported.
# isort: skip_file
import inspect as _inspect

from anyshape.dialects import relax as relax, te as te
from anyshape.dialects.dim import Dim as Dim, at_most as at_most, equal as equal
from anyshape.dialects.dtypes import DType as DType
from anyshape.dialects.types import TensorType as TensorType
from anyshape.library import arguments as _arguments
from anyshape.library.function_builder import FunctionBuilder as FunctionBuilder
from anyshape.library.op_builder import (
    OpBuilder as OpBuilder,
    compute as compute,
    constant as constant,
)
from anyshape.library.pattern_builder import PatternBuilder as PatternBuilder
from anyshape.library.value import Value as Value
from anyshape.transforms.patterns import ExprPattern as ExprPattern, PatternPass as PatternPass

from anyshape.library.activations import (
    elu as elu,
    gelu as gelu,
    leaky_relu as leaky_relu,
    softplus as softplus,
    swish as swish,
)
from anyshape.library.convolution import conv as conv, conv_transpose as conv_transpose
from anyshape.library.creation import eye as eye, full as full
from anyshape.library.einsum import einsum as einsum
from anyshape.library.elementwise import (
    clip as clip,
    floor_divide as floor_divide,
    maximum as maximum,
    minimum as minimum,
    power as power,
    remainder as remainder,
    where as where,
)
from anyshape.library.indexing import take as take, take_along_axis as take_along_axis
from anyshape.library.linalg import matmul as matmul, matrix_transpose as matrix_transpose
from anyshape.library.manipulation import (
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    permute_dims as permute_dims,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
)
from anyshape.library.normalization import layer_norm as layer_norm
from anyshape.library.padding import pad as pad, triangle as triangle
from anyshape.library.pooling import avg_pool as avg_pool, max_pool as max_pool
from anyshape.library.reductions import (
    arg_extreme as arg_extreme,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    reduce as reduce,
    softmax as softmax,
    variance as variance,
)
from anyshape.library.scans import cumulative as cumulative
from anyshape.library.slicing import split as split, strided_slice as strided_slice
from anyshape.library.sorting import argsort as argsort, nonzero as nonzero, sort as sort

# The library trusts its own callers. These three already check what they are given.
globals().update(
    (name, _arguments.checked(function))
    for name, function in list(globals().items())
    if _inspect.isfunction(function) and function not in (at_most, equal, constant)
)
