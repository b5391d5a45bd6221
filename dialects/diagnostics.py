"""Errors that say where: from an op's location to the text that a user reads."""

from pathlib import PurePath

from xdsl.dialects.builtin import (
    ArrayAttr,
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import DiagnosticException, VerifyException
from xdsl.utils.hints import isa

from anyshape.runtime.errors import CompileError

INDEX_PREFIX = "index:"
"""Starts the name of a location that wraps the real one with a node's post-DFS numbers."""
_NOWHERE = NoneAttr()


class OpError(VerifyException):
    """A verifier's complaint about an op nested in the one being verified."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


def named_location(name: str) -> NameLoc:
    # Its constructor would verify what is plainly right, for a tenth of the time of an import.
    location = object.__new__(NameLoc)
    vars(location).update(desc=StringAttr(name), location=_NOWHERE)
    return location


def source_location(location: Attribute) -> Attribute:
    """`location` without post-DFS numbers."""
    if isinstance(location, NameLoc) and not isinstance(location.location, NoneAttr):
        return location.location if location.desc.data.startswith(INDEX_PREFIX) else location
    return location


def place(op: Operation, with_folder: bool = False) -> str:
    """Where `op` came from: a position in a file, a node's name, or else its result or its kind.

    The file's folder is left out by default, since such text travels with a compiled model.
    """
    name = op.results[0].name_hint if op.results else None
    return place_of(op.location, with_folder) or (f"%{name}" if name else op.name)


def place_of(location: Attribute, with_folder: bool) -> str | None:
    match source_location(location):
        case FileLineColLoc(filename=file, line=line, column=column):
            path = file.data if with_folder else PurePath(file.data).name
            return f"{path}:{line.data}:{column.data}"
        case NameLoc(desc=name, location=inner):
            where = place_of(inner, with_folder)
            return f"{where} ({name.data})" if where else name.data
        case CallSiteLoc(callee=callee, caller=caller):
            return place_of(callee, with_folder) or place_of(caller, with_folder)
        case FusedLoc(locations=parts) if isa(parts, ArrayAttr):
            return next(filter(None, (place_of(part, with_folder) for part in parts)), None)
        case _:
            return None


def describe(op: Operation, with_folder: bool = False) -> str:
    return op.name if place(op) == op.name else f"{op.name} at {place(op, with_folder)}"


def error_at(op: Operation, message: str) -> CompileError:
    return CompileError(f"{describe(op, with_folder=True)}: {message}")


class blame:
    """Turns a broken rule into a `CompileError` at `op`."""

    def __init__(self, op: Operation) -> None:
        self._op = op

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, DiagnosticException):
            raise error_at(
                error.op if isinstance(error, OpError) else self._op, str(error)
            ) from None


def verify(module: ModuleOp) -> None:
    """Like `module.verify()`, but the error names the op's place and does not dump the module."""
    # A call's verifier looks at its callee, which may be verified later.
    for op in (op for op in module.ops if isinstance(op, IRDLOperation)):
        with blame(op):
            op.get_irdl_definition().verify(op)
    verify_nested(module)


def verify_nested(outermost: Operation) -> None:
    for op in outermost.walk(region_first=True):
        with blame(op):
            op.verify(verify_nested_ops=False)
