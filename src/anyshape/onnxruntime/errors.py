"""The exceptions that code written for ONNX Runtime catches.

Which class ONNX Runtime raises for one fault differs from op to op. So ours are several at once.
"""

import anyshape


class Fail(anyshape.Error):
    """Anything that went wrong."""


class RuntimeException(Fail):
    """A run failed."""


class InvalidArgument(RuntimeException, anyshape.InputError):
    """An input, an output's name or an option does not fit."""


class NotImplemented(Fail, anyshape.CompileError):
    """Something that ONNX Runtime may have is not supported."""


class InvalidGraph(NotImplemented):
    """The model is wrong, or has an op or a type that is not supported."""


class InvalidProtobuf(Fail, anyshape.CompileError):
    """The file or the bytes are not an ONNX model."""


class NoSuchFile(Fail, anyshape.CompileError):
    """The model's file is not there."""


class EPFail(Fail):
    """A provider failed. It is never raised, since a GPU's faults are `Fail`s."""
