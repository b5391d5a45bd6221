"""The rules of this folder."""

import ast

from tests.helpers.support import ROOT

FILES = sorted((ROOT / "tests").rglob("*.py"))


def imported_names(path):
    """Yields each part of each dotted name that the file imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from alias.name.split(".")


def test_nothing_imports_a_test_module():
    modules = {path.stem for path in FILES if path.stem.startswith("test_")}
    found = [(path, name) for path in FILES for name in imported_names(path) if name in modules]
    assert not found, "what two tests share belongs in tests/helpers/"


def test_every_folder_is_a_package():
    """Otherwise pytest puts a folder on sys.path, where frontend/onnx would hide onnx."""
    folders = {folder for path in FILES for folder in path.relative_to(ROOT).parents[:-1]}
    assert [folder for folder in folders if not (ROOT / folder / "__init__.py").exists()] == []
