"""The back end of `torch.compile(model, backend="anyshape")`, which torch finds by an entry point.

AOTAutograd turns each of Dynamo's graphs into ATen ops that write nothing in place, and replays
the writes around each call. `compiled_graph` makes a function of those ops.
"""

from anyshape.dynamo.tracing import backend

__all__ = ["backend"]
