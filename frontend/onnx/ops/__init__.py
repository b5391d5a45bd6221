"""ONNX's ops, one file for each family. Importing a file enters its ops in `CONVERTERS`."""

import importlib
import pkgutil


def register_families() -> None:
    for family in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(family.name)
