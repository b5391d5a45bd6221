"""Prints the dependencies in pyproject.toml. With --minimums, each is held at its minimum."""

import sys
import tomllib
from pathlib import Path

path = Path(__file__).resolve().parents[1] / "pyproject.toml"
for requirement in tomllib.loads(path.read_text(encoding="utf-8"))["project"]["dependencies"]:
    print(requirement.replace(">=", "==") if "--minimums" in sys.argv else requirement)
