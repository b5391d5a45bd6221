"""The converters, with one family of ops to a file. Importing a file registers its converters."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
