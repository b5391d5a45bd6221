"""Seeded inputs for a model, at sizes that agree with those that were given."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.dialects.dim import Dim, Symbol, format_dims
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.runtime.arrays import Array, flatten, unflatten
from anyshape.runtime.artifact import Port, leaves
from anyshape.runtime.errors import InputError

DEFAULT_SIZE = 4


class Sizes:
    """A size for each symbol of the inputs: from `dims`, from a given array, or the default."""

    def __init__(
        self,
        ports: Sequence[Port],
        dims: Mapping[str, int],
        given: Mapping[str, Array],
        known: Collection[Symbol] = (),
    ) -> None:
        """A port has its sizes as text, where a symbol that ONNX calls `n + 1` looks like a sum.

        It is taken for a symbol if it is `known` to be one, or if `dims` gives it a size.
        """
        names = {*dims, *(symbol.name for symbol in known)}

        def as_dim(size: int | str) -> Dim:
            if isinstance(size, int):
                return Dim.of(size)
            return Symbol(size).dim if size in names else dim_from_text(size) or Symbol(size).dim

        self._shapes = {
            port.name: list(map(as_dim, port.shape)) for port in ports if port.shape is not None
        }
        symbols = dict.fromkeys(
            s for shape in self._shapes.values() for dim in shape for s in dim.symbols
        )
        if unknown := dims.keys() - {symbol.name for symbol in symbols}:
            listed = ", ".join(symbol.name for symbol in symbols) or "none"
            raise InputError(f"there is no symbol {min(unknown)}; the inputs have {listed}")
        self._values = {Symbol(name): Dim.of(size) for name, size in dims.items()}
        for port in (port for port in ports if port.name in given):
            array = given[port.name]
            shape = array.shape if port.kind == "tensor" else next(flatten(array, port)).tolist()
            self._learn(port.name, shape, dims)
        self.fixed = {symbol: size.offset for symbol, size in self._values.items()}
        self.defaulted = {symbol for symbol in symbols if symbol not in self._values}
        self._values |= dict.fromkeys(self.defaulted, Dim.of(DEFAULT_SIZE))

    def _learn(self, name: str, actual: Sequence[int], dims: Mapping[str, int]) -> None:
        for dim, size in zip(self._shapes.get(name, ()), actual, strict=False):
            if dim.symbol and dims.get(dim.symbol.name, size) != size:
                raise InputError(
                    f"--dim says that {dim} is {dims[dim.symbol.name]}, but in {name} it is {size}"
                )
            rest = dim.substitute(self._values)
            line = rest.linear_in(rest.symbols[0]) if len(rest.symbols) == 1 else None
            if line is not None:
                self._values[rest.symbols[0]] = (size - line[1]) // line[0]

    def shape(self, port: Port) -> tuple[list[int], str]:
        """Gives the sizes for `port`, and a remark if some were not asked for."""
        if port.name not in self._shapes:
            raise InputError(
                f"{port.name} has no declared rank, so it cannot be made up; give it with -i"
            )
        dims = self._shapes[port.name]
        sizes = [dim.substitute(self._values).constant for dim in dims]
        if any(size is None or size < 0 for size in sizes):
            raise InputError(f"{port} has no valid shape at these sizes; set them with --dim")
        guessed = dict.fromkeys(s.name for dim in dims for s in dim.symbols if s in self.defaulted)
        remark = f" ({', '.join(guessed)} = {DEFAULT_SIZE}; set with --dim)" if guessed else ""
        return [size or 0 for size in sizes], remark


def made_up(port: Port, sizes: Sizes) -> tuple[Array, str]:
    """Makes up an input, and says how."""
    shape, remark = sizes.shape(port)
    if port.kind == "shape":
        return np.array(shape, np.int64), f"the shape {format_dims(shape)}{remark}"
    assert port.dtype is not None
    seed = zlib.crc32(port.name.encode())
    random = np.random.default_rng(seed)
    try:
        if port.dtype.kind not in "biu":
            values, what = random.standard_normal(shape), "normal"
        else:
            # These suit a mask, a token type and an index into nearly anything.
            values, what = random.integers(0, 2, shape), "zeros and ones"
    except ValueError:
        raise InputError(f"{port.name} is too large at {format_dims(shape)}") from None
    description = f"{port.dtype}{format_dims(shape)}, seeded {what}{remark}"
    return np.asarray(values, port.dtype), description


def require_inputs(names: Collection[str], ports: Sequence[Port]) -> None:
    if unknown := set(names) - {port.name for port in ports}:
        taken = ", ".join(map(str, ports)) or "none"
        raise InputError(f"there is no input called {min(unknown)}; the model takes {taken}")


def complete_feeds(
    inputs: Sequence[Port],
    given: Mapping[str, Array],
    dims: Mapping[str, int],
    optional: Collection[str] = (),
) -> dict[str, Any]:
    """Gives what `Model.run` takes, and tells the user of each input that it made up."""
    arrays, ports = dict(given), leaves(inputs)
    extra = {name: given[name] for name in optional if name in given}
    require_inputs(given.keys() - extra.keys(), ports)
    sizes = Sizes(ports, dims, arrays)
    for leaf in (leaf for leaf in ports if leaf.name not in arrays):
        arrays[leaf.name], how = made_up(leaf, sizes)
        print(f"made up {leaf.name}: {how}", file=sys.stderr)
    values = iter(arrays[leaf.name] for leaf in ports)
    return {port.name: unflatten(values, port) for port in inputs} | extra
