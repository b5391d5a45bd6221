"""Functions of whole tensors, for use in an `anyshape.function`.

Names and broadcasting are those of the array API standard. The default float is f32.
"""

# `a as a` tells type checkers that the name is exported.
# isort: skip_file
import typing as _typing

import numpy as _np
from numpy import (
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)

from anyshape.frontend.python.calls import (
    apply as apply,
    call_dps as call_dps,
    call_packed as call_packed,
)
from anyshape.frontend.python.control import (
    cond as cond,
    fori_loop as fori_loop,
    while_loop as while_loop,
)
from anyshape.frontend.python.creation import (
    arange as arange,
    asarray as asarray,
    eye as eye,
    full as full,
    full_like as full_like,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from anyshape.frontend.python.elementwise import (
    abs as abs,
    add as add,
    astype as astype,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    clip as clip,
    cos as cos,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log2 as log2,
    log10 as log10,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    reciprocal as reciprocal,
    relu as relu,
    remainder as remainder,
    round as round,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from anyshape.frontend.python.layers import (
    attention as attention,
    rms_norm as rms_norm,
    rotary_embedding as rotary_embedding,
    silu as silu,
)
from anyshape.frontend.python.manipulation import (
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    reshape as reshape,
    roll as roll,
    squeeze as squeeze,
    stack as stack,
    take as take,
    take_along_axis as take_along_axis,
    tile as tile,
    tril as tril,
    triu as triu,
)
from anyshape.frontend.python.matching import (
    match_shape as match_shape,
    nonzero as nonzero,
    unique_values as unique_values,
)
from anyshape.frontend.python.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    matmul as matmul,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    softmax as softmax,
    sort as sort,
    std as std,
    sum as sum,
    var as var,
)

bool = _np.bool_

# Hidden from type checkers, which cannot read such a list, and would accept every name.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]

    def __getattr__(name: str) -> _typing.NoReturn:
        raise AttributeError(
            f"anyshape.ops has no {name!r}. It has only a part of the array API standard, listed in"
            " ops.__all__; write the function with te.compute, or call NumPy's with ops.call_packed"
        )
