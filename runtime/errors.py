"""The exceptions that anyshape raises."""


class Error(Exception):
    """The base of every anyshape error."""

    __module__ = "anyshape"


class CompileError(Error):
    """The program, or the file that holds it, is wrong or not supported."""

    __module__ = "anyshape"


class InputError(Error, ValueError):
    """A call's arguments do not fit the model. The model itself is unharmed."""

    __module__ = "anyshape"
