"""The packages of the extra `llm`, each of which is imported only where it is needed."""

from importlib import import_module
from typing import Any

from anyshape import CompileError


def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise CompileError(
            f"anyshape.llm needs the package {package} ({error}); pip install 'anyshape[llm]'"
        ) from None
