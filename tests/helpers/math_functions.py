"""The elementary functions: their exact values, their documented errors and their kernels."""

import math

import numpy as np
from tests.helpers.support import ROOT, compile_text

EXACT = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "pow"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "asin", "acos", "atan"]},
    **{name: getattr(np, name) for name in ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]},
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def documented_ulps(heading):
    """Reads the bounds from the documentation's table that has this heading."""
    table = (
        (ROOT / "docs/accuracy.md").read_text().split(f"| {heading} | ulp |")[1].split("\n\n")[0]
    )
    rows = [line.split("|") for line in table.splitlines()[2:]]
    return {name: float(row[2]) for row in rows for name in row[1].replace("`", " ").split()}


def compiled(name, dtype="f32"):
    names = ["%x", "%y"] if name == "pow" else ["%x"]
    row = f"{dtype}[n]"
    return compile_text(f"""
        relax.func @main({", ".join(f"{x}: {row}" for x in names)}) -> {row} {{
          %z = relax.{name} {", ".join(names)} : ({", ".join([row] * len(names))}) -> {row}
          relax.return %z : {row}
        }}""")
