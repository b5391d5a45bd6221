"""What sizes, scalars and tensors share: Python's operators, and having no value yet."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, NoReturn, TypeVar, cast

import numpy as np

from anyshape.dialects.dim import Dim
from anyshape.frontend.python.errors import at_users_line, error, is_called_by_user

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""The functions of `anyshape.ops` by name. Operators and methods dispatch here."""
NUMPY: dict[str, Callable[..., Any]] = {}
"""What stands in for NumPy's functions, by names such as "sum", "add.reduce" and "linalg.norm"."""
ON_PARTS: dict[str, Callable[..., Any]] = {}
"""What stands in for a function that is given a `Part`. `ELEMENTWISE` takes the function first."""
ELEMENTWISE = "elementwise"
DEVICE = "cpu"
"""What the array API standard calls the one device. The target is chosen by `anyshape.compile`."""
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_ANSWERED_BY_NUMPY = ("shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj")


def operation(
    function: _FunctionT, name: str = "", doc: str = "", is_elementwise: bool = False
) -> _FunctionT:
    """Enters a function in `OPERATIONS`, and has it report a broken rule at the user's line.

    `name` and `doc` are for one that a factory has made.
    """
    if name:
        function.__name__, function.__qualname__, function.__doc__ = name, name, doc

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        with at_users_line():
            if not any(isinstance(x, Symbolic) and x.is_part for x in (*args, *kwargs.values())):
                return function(*args, **kwargs)
            if is_elementwise:
                return ON_PARTS[ELEMENTWISE](function, *args, **kwargs)
            return ON_PARTS.get(function.__name__, function)(*args, **kwargs)

    OPERATIONS[function.__name__] = checked
    return cast(_FunctionT, checked)


def elementwise_operation(function: _FunctionT, name: str = "", doc: str = "") -> _FunctionT:
    """Like `operation`, for a function that works on single elements too."""
    return operation(function, name, doc, is_elementwise=True)


def check_device(device: object) -> None:
    if device not in (None, DEVICE):
        raise error(
            f"the only device is {DEVICE!r}, not {device!r}; anyshape.compile chooses the target"
        )


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: OPERATIONS[name](self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPERATIONS[name](self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPERATIONS[name](other, self)


class Symbolic:
    """A value that is not known until the compiled function runs."""

    is_part: ClassVar[bool] = False

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __eq__(self, other: object) -> Any:
        return self._compared("equal", other)

    def __ne__(self, other: object) -> Any:
        return self._compared("not_equal", other)

    def __hash__(self) -> int:
        self._note_inspection()
        return object.__hash__(self)

    def __format__(self, spec: str) -> str:
        self._note_inspection()
        return super().__format__(spec)

    def __bool__(self) -> bool:
        self._refuse(
            "`if`, `while`, `and`, `or`, `not`, `min` or `max`",
            "choose with ops.where, te.select or ops.cond, repeat with ops.while_loop, combine"
            " conditions with &, | and ~, and use ops.minimum and ops.maximum",
        )

    def __index__(self) -> int:
        self._refuse(
            "`range`, `int` or the index of a list",
            "repeat with ops.fori_loop or ops.scan, make tensors with ops.arange and ops.zeros,"
            " and convert with ops.astype",
        )

    def __float__(self) -> float:
        self._refuse("`float` or `math`", "use anyshape.ops, as in ops.sqrt(x) or ops.astype")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse(
            "this part of NumPy",
            "use anyshape.ops, and wrap an array in ops.asarray before you index it",
        )

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise error(f"the array API versions are {', '.join(API_VERSIONS)}, not {api_version}")
        return import_module("anyshape.ops")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> Any:
        """NumPy comes here for `np.exp(tensor)` and for `array + tensor`."""
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if name not in NUMPY:
            self._refuse_numpy(name)
        return NUMPY[name](*inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """NumPy comes here for `np.sum(tensor)`. Its own code may answer, as for `np.shape`."""
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name in NUMPY:
            return NUMPY[name](*args, **kwargs)
        if name not in _ANSWERED_BY_NUMPY:
            self._refuse_numpy(name)
        return function.__wrapped__(*args, **kwargs)

    def sizes(self, rank: int) -> list[Dim] | None:
        """Its elements, if it is an integer tensor of that rank and they follow from shapes."""
        return None

    def read_sizes(self, rank: int, what: str, signed: bool) -> list[Dim] | None:
        """Like `sizes`, but gives new symbols for the elements that only a run can tell."""
        return None

    def _note_refusal(self) -> None:
        """Tells the trace what this is made of, in case those are arguments that could be fixed."""

    def _note_inspection(self) -> None:
        """Counts it as refused if the user's code has called the method that calls this."""
        if is_called_by_user():
            self._note_refusal()

    def _refuse_numpy(self, name: str) -> NoReturn:
        own = name.rpartition(".")[2]
        advice = "write it with anyshape.ops, te.compute or te.serial, or use ops.call_packed"
        if own == "at":
            advice = "a tensor never changes, so write x = x.at[index].add(values) or its kin"
        elif own in OPERATIONS:
            advice = f"use ops.{own}"
        self._refuse(f"np.{name}", advice)

    def _compared(self, name: str, other: object) -> Any:
        """Anything that is not a number, such as None, is simply unequal."""
        is_number = isinstance(other, Symbolic | int | float | complex | np.generic | np.ndarray)
        return OPERATIONS[name](self, other) if is_number else NotImplemented

    def _description(self) -> str:
        raise NotImplementedError

    def _refuse(self, use: str, advice: str) -> NoReturn:
        self._note_refusal()
        raise error(
            f"{self._description()} is not known until the function runs, so it cannot be used in"
            f" {use}; {advice}"
        )
