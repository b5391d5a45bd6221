"""ONNX's ops, one file for each family. Importing a file enters its ops in `CONVERTERS`."""

import importlib
import pkgutil


def register_families() -> None:
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
