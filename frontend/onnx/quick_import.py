"""Imports onnx without ml_dtypes, which takes most of a second and which few models need."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from anyshape.runtime.user_threads import is_only_user_thread

_SLOW = ("ml_dtypes", "onnx._mapping")
"""The second is onnx's table of element types, which reads the first as it is imported."""


class _Deferred(ModuleType):
    """Stands for a module, which is imported when it is first asked for something."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)


def import_onnx() -> None:
    """Only onnx's own modules keep the stand-ins. Any later import gets the real module."""
    # Another thread that imported ml_dtypes meanwhile would get a stand-in too.
    if "onnx" in sys.modules or "ml_dtypes" in sys.modules or not is_only_user_thread():
        return
    stand_ins = [_Deferred(name) for name in _SLOW]
    try:
        for stand_in in stand_ins:
            sys.modules.setdefault(stand_in.__name__, stand_in)
        vars(import_module("onnx")).setdefault("_mapping", stand_ins[1])
    finally:
        for stand_in in stand_ins:
            stand_in.withdraw()


import_onnx()
