"""Tensor expressions: a tensor is defined by what its element is, as a function of its indices."""

# `a as a` tells type checkers that the name is exported.
# isort: skip_file
from anyshape.frontend.python import elementwise as _elementwise
from anyshape.frontend.python.buffers import (
    bind as bind,
    bind_new_buffer as bind_new_buffer,
    buffer_predecessors as buffer_predecessors,
    inline as inline,
    reshape as reshape,
    reshape_copied as reshape_copied,
    unbind as unbind,
)
from anyshape.frontend.python.compute import (
    ReduceAxis as ReduceAxis,
    all as all,
    any as any,
    compute as compute,
    constant as constant,
    max as max,
    min as min,
    prod as prod,
    reduce_axis as reduce_axis,
    sum as sum,
)
from anyshape.frontend.python.elementwise import (
    abs as abs,
    ceil as ceil,
    cos as cos,
    erf as erf,
    exp as exp,
    floor as floor,
    isnan as isnan,
    log as log,
    maximum as maximum,
    minimum as minimum,
    pow as pow,
    sigmoid as sigmoid,
    sin as sin,
    sqrt as sqrt,
    tanh as tanh,
)
from anyshape.frontend.python.program import placeholder as placeholder
from anyshape.frontend.python.queries import (
    Kind as Kind,
    Store as Store,
    as_store as as_store,
    body_at as body_at,
    dependencies as dependencies,
    domain as domain,
    initial_value as initial_value,
    isl_domain as isl_domain,
    kind as kind,
    reduction_kind as reduction_kind,
    same_shape as same_shape,
    uses as uses,
)
from anyshape.frontend.python.scalars import Scalar as Scalar
from anyshape.frontend.python.serial import (
    Variable as Variable,
    loop as loop,
    loop_while as loop_while,
    otherwise as otherwise,
    serial as serial,
    variable as variable,
    when as when,
)
from anyshape.frontend.python.sizes import Size as Size
from anyshape.frontend.python.splitting import (
    is_reduce_init as is_reduce_init,
    is_split_transform as is_split_transform,
    lower_reduction as lower_reduction,
    original_reduction as original_reduction,
    split_reduction as split_reduction,
)
from anyshape.frontend.python.tensor import Buffer as Buffer, Tensor as Tensor
from anyshape.tracing import program as program

cast = _elementwise.astype
select = _elementwise.where
