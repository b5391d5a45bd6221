"""An iteration domain in the notation of ISL, the integer set library."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Apply, Atom, Axis, Dim, Symbol

_KEYWORDS = {
    *("exists", "and", "or", "implies", "not", "true", "false", "infty", "infinity", "nan"),
    *("min", "max", "rat", "mod", "ceil", "ceild", "floor", "floord"),
}


def isl_domain(name: str, axes: Sequence[tuple[Axis, Dim]]) -> str:
    """`[n] -> { c0[i, k] : 0 <= i < n and 0 <= k < 4 }`

    An extent that is not affine in the symbols becomes a parameter of its own.
    """
    names = _Names()
    dimensions = [names.of(axis.dim, axis.name.partition("#")[0]) for axis, _ in axes]
    bounds = [
        f"0 <= {dimension} < {names.extent(extent)}"
        for dimension, (_, extent) in zip(dimensions, axes, strict=True)
    ]
    parameters = [text for text in names.given.values() if text not in dimensions]
    condition = f" : {' and '.join(bounds)}" if bounds else ""
    head = f"[{', '.join(parameters)}] -> " if parameters else ""
    return f"{head}{{ {_identifier(name)}[{', '.join(dimensions)}]{condition} }}"


def _identifier(hint: str) -> str:
    text = re.sub(r"[^A-Za-z0-9_]", "_", hint.replace("?", "unknown"))
    return text if re.match("[A-Za-z_]", text) and text.lower() not in _KEYWORDS else f"_{text}"


def _is_affine(dim: Dim) -> bool:
    def is_affine(atom: Atom) -> bool:
        if not isinstance(atom, Apply):
            return True
        if atom.is_infix:
            return (atom.args[1].constant or 0) > 0 and _is_affine(atom.args[0])
        return atom.kind != "broadcast" and all(map(_is_affine, atom.args))

    return all(len(monomial) <= 1 for monomial in dim.terms) and all(map(is_affine, dim.atoms))


class _Names:
    def __init__(self) -> None:
        self.given: dict[Dim, str] = {}

    def of(self, dim: Dim, hint: str) -> str:
        if dim not in self.given:
            text = _identifier(hint)
            while text in self.given.values():
                text += "_"
            self.given[dim] = text
        return self.given[dim]

    def extent(self, dim: Dim) -> str:
        if _is_affine(dim):
            return self._affine(dim)
        if dim.axes:
            raise VerifyException(
                f"ISL has no set for the extent {dim}: it is not affine in an axis"
            )
        return self.of(dim, "_".join(symbol.name for symbol in dim.symbols) + "_extent")

    def _affine(self, dim: Dim) -> str:
        terms: list[str] = []
        for monomial, coefficient in dim.terms.items():
            factors = [str(coefficient)] if coefficient != 1 or not monomial else []
            terms.append(" * ".join([*factors, *map(self._atom, monomial)]))
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.of(atom.dim, atom.name)
        assert isinstance(atom, Apply)
        args = [self._affine(arg) for arg in atom.args]
        if atom.kind == "floordiv":
            return f"floor(({args[0]}) / {args[1]})"
        return (
            f"(({args[0]}) mod {args[1]})" if atom.is_infix else f"{atom.kind}({', '.join(args)})"
        )
