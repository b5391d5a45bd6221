"""What sizes, scalars and tensors share: Python's operators, and having no value yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from anyshape.dialects.dim import Dim
from anyshape.frontend.python.errors import at_users_line, error

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""The functions of `anyshape.ops` by name. Operators, methods and NumPy's ufuncs dispatch here."""

_RENAMED_UFUNCS = {
    "power": "pow",
    "absolute": "abs",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}


def operation(function: _FunctionT, name: str = "", doc: str = "") -> _FunctionT:
    """Enters a function in `OPERATIONS`, and has it report a broken rule at the user's line.

    `name` and `doc` are for one that a factory has made.
    """
    if name:
        function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    OPERATIONS[function.__name__] = checked = at_users_line()(function)
    return checked


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: OPERATIONS[name](self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPERATIONS[name](self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPERATIONS[name](other, self)


class Symbolic:
    """A value that is not known until the compiled function runs."""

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

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        self._refuse(
            "`if`, `while`, `and`, `or`, `not`, `min` or `max`",
            "choose with ops.where, te.select or ops.cond, repeat with ops.while_loop, combine"
            " conditions with &, | and ~, and use ops.minimum and ops.maximum",
        )

    def __index__(self) -> int:
        self._refuse(
            "`range`, `int` or the index of a list",
            "repeat with ops.fori_loop, sum over a te.reduce_axis, count with ops.arange, and"
            " convert with ops.astype",
        )

    def __float__(self) -> float:
        self._refuse("`float` or `math`", "use anyshape.ops, as in ops.sqrt(x) or ops.astype")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse(
            "NumPy", "use anyshape.ops, and wrap an array in ops.asarray before you index it"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> Any:
        """NumPy comes here for `array + tensor`."""
        name = _RENAMED_UFUNCS.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or kwargs or name not in OPERATIONS:
            self._refuse("this function of NumPy", "use the one in anyshape.ops")
        return OPERATIONS[name](*inputs)

    def __array_function__(
        self, function: Any, types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Leaves NumPy's own code to answer, as `np.shape(tensor)` can, or to be refused."""
        # These would call our method of that name, with keywords that it lacks.
        calls_method = function.__name__ in ("sum", "mean", "max", "min", "amax", "amin")
        if calls_method or not hasattr(function, "__wrapped__"):
            self._refuse("this function of NumPy", "use the one in anyshape.ops")
        return function.__wrapped__(*args, **kwargs)

    def sizes(self, rank: int) -> list[Dim] | None:
        """Its elements, if it is an integer tensor of that rank and they follow from shapes."""
        return None

    def _compared(self, name: str, other: object) -> Any:
        """Anything that is not a number, such as None, is simply unequal."""
        is_number = isinstance(other, Symbolic | int | float | complex | np.generic | np.ndarray)
        return OPERATIONS[name](self, other) if is_number else NotImplemented

    def _description(self) -> str:
        raise NotImplementedError

    def _refuse(self, use: str, advice: str) -> NoReturn:
        raise error(
            f"{self._description()} is not known until the function runs, so it cannot be used in"
            f" {use}; {advice}"
        )
