"""Short ways for tests to write and compile programs."""

import re
from pathlib import Path

import anyshape
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"

_SHORT_TYPE = re.compile(r"(?<![%\w.])(b?f\d\d|u?i\d+)\[([^\[\]]*)\]")


def expand_types(text):
    """`f32[n, 4]` stands for `!relax.tensor<[n, 4], f32>`, and `f32[*]` for an unknown rank."""
    return _SHORT_TYPE.sub(
        lambda m: f"!relax.tensor<{'*' if m[2] == '*' else f'[{m[2]}]'}, {m[1]}>", text
    )


def parse(text):
    return parse_mlir(new_context(), expand_types(text), Path("test.mlir"))


def compile_text(text, **options):
    return anyshape.compile(parse(text), **options)
