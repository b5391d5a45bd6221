"""PyTorch's graphs of ATen ops, read as relax.

`decompositions` replaces each op that has no converter by torch's own definition of it. `graphs`
then walks the nodes, and hands each to its converter in `ops/`, which calls `anyshape.library`.
`programs` reads an ExportedProgram that way, and `anyshape.dynamo` a graph of `torch.compile`.
"""

from anyshape.runtime.errors import CompileError

try:
    import torch as torch
except ImportError:
    raise CompileError("a PyTorch program needs torch: pip install 'anyshape[torch]'") from None
