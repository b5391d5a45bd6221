"""Writes reference.md, beside this file, from the definitions of the dialects and the passes."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from xdsl.ir import Dialect, Operation, TypeAttribute
from xdsl.irdl import OptionalDef, VariadicDef

from anyshape import pipeline
from anyshape.dialects.registry import DIALECTS
from anyshape.extension import LEVELS
from anyshape.tools.universe import UNIVERSE
from anyshape.transforms.base import Pass

PAGE = Path(__file__).with_name("reference.md")
COMMAND = "python docs/make_reference.py"
_INTRODUCTION = f"""# Reference

Every pass, target, op, type and attribute. `{COMMAND}` writes this page from
their definitions, so edit those. [The language](language.md) explains `relax` and `te`, whose
syntax is stable. The other dialects are the compiler's own output, and may change. After a name,
`?` marks what is optional and `...` any number."""


def reference() -> str:
    parts = [_INTRODUCTION, *_passes(), *_targets()]
    parts += (part for dialect in DIALECTS for part in _dialect(dialect))
    return "\n\n".join(parts) + "\n"


def _passes() -> Iterator[str]:
    yield "## Passes"
    yield "A compile runs these in order, from one [level](extending.md#levels) to the next."
    backends = pipeline.BACKENDS.values()
    rows = [["To reach", *(f"For `{backend.name}`" for backend in backends)]]
    rows.append(["---"] * len(rows[0]))
    for level in LEVELS:
        first, *rest = (_links(backend.passes[level]) for backend in backends)
        rows.append([f"`{level}`", first, *("The same" if x == first else x for x in rest)])
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    used = {item for backend in backends for item in backend.pipeline}
    others = (item for item in pipeline.PASSES.values() if item not in used)
    yield f"For `anyshape-opt -p` alone: {_links(others)}."
    for name, item in sorted(pipeline.PASSES.items()):
        yield f"### {name}"
        summary = re.match(rf"`{name}`: (.)(.*)", sys.modules[item.__module__].__doc__ or "")
        if summary:
            yield summary[1].upper() + summary[2]
        yield from _documentation(item)
        if issubclass(item, Pass) and item.needs:
            yield f"Needs {_links(item.needs)}."


def _links(passes: Iterable[type]) -> str:
    return ", ".join(f"[`{item.name}`](#{item.name})" for item in passes)


def _targets() -> Iterator[str]:
    yield "## Targets"
    for name, factory in UNIVERSE.all_targets.items():
        yield f"### {name}"
        yield from _documentation(factory())


def _dialect(dialect: Dialect) -> Iterator[str]:
    yield f"## The {dialect.name} dialect"
    for attribute in dialect.attributes:
        yield f"### `{'!' if issubclass(attribute, TypeAttribute) else '#'}{attribute.name}`"
        yield from _documentation(attribute)
    # Ops that are rows of a table have no text of their own, and share their family's.
    families: dict[type, list[type[Operation]]] = {}
    for op in dialect.operations:
        is_row = getattr(sys.modules[op.__module__], op.__name__, None) is not op
        families.setdefault(op.__mro__[1] if is_row else op, []).append(op)
    for family, ops in families.items():
        names = ", ".join(f"`{op.name}`" for op in ops)
        yield f"### {names}" if len(ops) == 1 else f"### {family.__name__}\n\n{names}"
        yield from _documentation(family)
        yield from _parts(ops[0])


def _parts(op: type[Operation]) -> Iterator[str]:
    definition = op.get_irdl_definition()
    kinds = {
        "Operands": dict(definition.operands),
        "Results": dict(definition.results),
        "Properties": definition.properties,
        "Attributes": definition.attributes,
        "Regions": dict(definition.regions),
    }
    if lines := [f"- {kind}: {_names(parts)}" for kind, parts in kinds.items() if parts]:
        yield "\n".join(lines)


def _names(parts: Mapping[str, object]) -> str:
    def mark(part: object) -> str:
        return "?" if isinstance(part, OptionalDef) else "..." * isinstance(part, VariadicDef)

    return ", ".join(f"`{name}{mark(part)}`" for name, part in parts.items())


def _documentation(definition: type) -> Iterator[str]:
    """Its docstring. A paragraph that does not start as a sentence does is a sketch of IR."""
    text = inspect.cleandoc(definition.__doc__ or "")
    # A dataclass with no docstring is given its signature for one.
    if not text or text.startswith(f"{definition.__name__}("):
        return
    for paragraph in text.split("\n\n"):
        is_prose = re.match(r"[A-Z`\d]", paragraph)
        yield paragraph if is_prose else f"```text\n{textwrap.dedent(paragraph)}\n```"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
