"""Puts the files of this folder and a report together, as one page."""

import base64
import gzip
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template

_BASICS = "widgets", "names", "sizes", "choice"
_VIEWS = "passes", "graph", "heap", "memory", "kernels", "code"
_FRAME = "search", "footer", "focus", "main"


def render(report: Mapping[str, object]) -> str:
    """The report is only ever JSON and then text nodes, so no name in it can become markup."""
    packed = gzip.compress(json.dumps(report, default=vars).encode(), compresslevel=6, mtime=0)
    script = "\n".join(_read(f"{name}.js") for name in (*_BASICS, *_VIEWS, *_FRAME))
    parts = {"style": _read("page.css"), "data": base64.b64encode(packed).decode(), "code": script}
    return Template(_read("page.html")).substitute(parts)


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
