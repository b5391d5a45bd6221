"""Puts the files of this folder and a report together, as one page."""

import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template

_SCRIPTS = "widgets", "names", "sizes", "passes", "graph", "heap", "memory", "kernels", "main"


def render(report: Mapping[str, object]) -> str:
    """The report is only ever JSON and then text nodes, so no name in it can become markup."""
    data = json.dumps(report, default=vars, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    return Template(_read("page.html")).substitute(style=_read("page.css"), data=data, code=script)


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
