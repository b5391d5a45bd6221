"""Whether a lowered program does little work on small inputs."""

from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects import kernel, relax

_MOST_KERNELS = 8
_MOST_ELEMENTS = 1024


def is_light(module: ModuleOp, entry: relax.FuncOp) -> bool:
    """Whether it has a few kernels and small constants, and no data-dependent loop or size."""
    if any(isinstance(type, relax.ShapeType) for type in entry.block.arg_types):
        return False
    kernels = 0
    for op in entry.walk():
        kernels += isinstance(op, kernel.CallOp)
        if kernels > _MOST_KERNELS or isinstance(op, relax.LoopOp | relax.CallOp):
            return False
        if isinstance(op, relax.CallPackedOp) and op.callee.data != relax.SHAPE_OF:
            return False
        if isinstance(op, relax.ConstantOp) and op.result.type.count.offset > _MOST_ELEMENTS:
            return False
    return not any(isinstance(op, kernel.RepeatOp) for op in module.walk())
