"""Functions of whole tensors, for use in an `anyshape.function`.

It is the array API standard's namespace, without complex numbers. The default float is f32.
"""

# `a as a` tells type checkers that the name is exported.
# isort: skip_file
import typing as _typing

import numpy as _np
from numpy import (
    e as e,
    inf as inf,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
    float16 as float16,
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

from anyshape import linalg as linalg
from anyshape.frontend.python import data_types as _data_types, symbolic as _symbolic
from anyshape.frontend.python.calls import (
    apply as apply,
    call_dps as call_dps,
    call_packed as call_packed,
)
from anyshape.frontend.python.control import (
    check as check,
    cond as cond,
    fori_loop as fori_loop,
    while_loop as while_loop,
)
from anyshape.frontend.python.creation import (
    arange as arange,
    asarray as asarray,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    from_dlpack as from_dlpack,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from anyshape.frontend.python.data_types import (
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from anyshape.frontend.python.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    astype as astype,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    clip as clip,
    conj as conj,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    imag as imag,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log10 as log10,
    log1p as log1p,
    log2 as log2,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    relu as relu,
    remainder as remainder,
    round as round,
    sigmoid as sigmoid,
    sign as sign,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    where as where,
)
from anyshape.frontend.python.fourier import (
    irfft as irfft,
    rfft as rfft,
)
from anyshape.frontend.python.layers import (
    attention as attention,
    avg_pool as avg_pool,
    batch_norm as batch_norm,
    conv as conv,
    conv_transpose as conv_transpose,
    gelu as gelu,
    group_norm as group_norm,
    layer_norm as layer_norm,
    max_pool as max_pool,
    one_hot as one_hot,
    rms_norm as rms_norm,
    rotary_embedding as rotary_embedding,
    silu as silu,
    softplus as softplus,
)
from anyshape.frontend.python.manipulation import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    pad as pad,
    permute_dims as permute_dims,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    squeeze as squeeze,
    stack as stack,
    take as take,
    take_along_axis as take_along_axis,
    tile as tile,
    tril as tril,
    triu as triu,
    unstack as unstack,
)
from anyshape.frontend.python.matching import (
    match_shape as match_shape,
    nonzero as nonzero,
)
from anyshape.frontend.python.products import (
    einsum as einsum,
    tensordot as tensordot,
    vecdot as vecdot,
)
from anyshape.frontend.python.random import (
    random_categorical as random_categorical,
    random_integers as random_integers,
    random_normal as random_normal,
    random_uniform as random_uniform,
)
from anyshape.frontend.python.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    argsort as argsort,
    count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    diff as diff,
    log_softmax as log_softmax,
    logsumexp as logsumexp,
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
from anyshape.frontend.python.scan import (
    scan as scan,
)
from anyshape.frontend.python.searching import (
    isin as isin,
    searchsorted as searchsorted,
    top_k as top_k,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from anyshape.frontend.python.updates import (
    bincount as bincount,
    segment_max as segment_max,
    segment_min as segment_min,
    segment_sum as segment_sum,
)

bool = _np.bool_
__array_api_version__ = _symbolic.API_VERSIONS[-1]
__array_namespace_info__ = _data_types.NamespaceInfo

# Hidden from type checkers, which cannot read such a list, and would accept every name.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]

    def __getattr__(name: str) -> _typing.NoReturn:
        from anyshape.frontend.python.numpy_api import advice_for

        raise AttributeError(f"anyshape.ops has no {name!r}; {advice_for(name, __all__)}")
