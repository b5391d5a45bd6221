"""Runs the code blocks of each page in order, in one folder and one namespace.

python     is run; an `output` block after it holds what it prints
mlir       is compiled, if it holds a whole relax.func
console    runs each `$ anyshape...` line, which is followed by what it prints; in a block
           that needs cc, the other lines too

A block that starts with a comment such as `// tile.mlir` is saved under that name. In expected
output, `...` stands for any text. The line above a block may be `<!-- not run -->`,
`<!-- needs cc -->`, or `<!-- refused -->` for a program that must not compile.
"""

import doctest
import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import pytest
from support import EXAMPLES, ROOT

import anyshape
from anyshape import pipeline
from anyshape.dialects.relax import RELAX
from anyshape.dialects.te import TE
from anyshape.tools import cli, opt

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(set(DOCS.glob("*.md")) - {DOCS / "tutorial.md"})]
COMMANDS = {"anyshape": cli.main, "anyshape-opt": opt.main}

_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"// ([\w-]+\.\w+)\n")
_WHOLE_FUNCTION = re.compile(r"^relax\.func .*^}", re.MULTILINE | re.DOTALL)
_PACKED_NAME = re.compile(r'relax\.call_\w+ "([^"]+)"')


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    marker: str | None
    language: str
    text: str


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(page, text.count("\n", 0, match.start(3)) + 1, *match.groups())
        for match in _BLOCK.finditer(text)
    ]


def printed_by(function, *arguments):
    output = StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        function(*arguments)
    return output.getvalue()


def check_output(block, expected, actual):
    expected, actual = expected.strip() + "\n", actual.strip() + "\n"
    checker, flags = doctest.OutputChecker(), doctest.ELLIPSIS | doctest.REPORT_NDIFF
    if not checker.check_output(expected, actual, flags):
        difference = checker.output_difference(doctest.Example("", expected), actual, flags)
        pytest.fail(f"{block.page.name}:{block.line} is stale\n{difference}", pytrace=False)


def run_python(block, namespace):
    # The blank lines make a traceback point into the page.
    code = compile("\n" * (block.line - 1) + block.text, str(block.page), "exec")
    return printed_by(exec, code, namespace)


def compile_program(block):
    path = Path(f"line{block.line}.mlir")
    path.write_text(block.text, encoding="utf-8")
    externs = dict.fromkeys(_PACKED_NAME.findall(block.text), pytest.fail)
    if block.marker == "refused":
        with pytest.raises(anyshape.CompileError):
            anyshape.compile(path, externs=externs)
    else:
        anyshape.compile(path, externs=externs)


def run_commands(block):
    for step in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
        line, _, expected = step.partition("\n")
        command, *arguments = shlex.split(line)
        if command in COMMANDS:
            check_output(block, expected, printed_by(COMMANDS[command], arguments))
        elif block.marker == "needs cc":
            check_output(block, expected, subprocess.check_output([command, *arguments], text=True))


def run_page(page):
    namespace, printed = {"__name__": "__main__"}, ""
    for block in blocks_of(page):
        if block.marker == "not run" or (block.marker == "needs cc" and not shutil.which("cc")):
            continue
        if named := _FILE_NAME.match(block.text):
            Path(named[1]).write_text(block.text, encoding="utf-8")
        match block.language:
            case "python":
                printed = run_python(block, namespace)
            case "output":
                check_output(block, block.text, printed)
            case "mlir" if _WHOLE_FUNCTION.search(block.text):
                compile_program(block)
            case "console":
                run_commands(block)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, folder):
    run_page(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\n```\n\n```output\n2\n```\n",
        "```console\n$ anyshape-opt examples/tile.mlir\nbuiltin.module {...relax.exp...}\n```\n",
        "```mlir\nrelax.func @main() {\n  relax.nothing\n}\n```\n",
    ],
    ids=["output", "command", "program"],
)
def test_stale_page_fails(text, folder):
    (folder / "stale.md").write_text(text)
    with pytest.raises((pytest.fail.Exception, anyshape.CompileError)):
        run_page(folder / "stale.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", _BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("language.md", [op.name for dialect in (RELAX, TE) for op in dialect.operations]),
        ("architecture.md", list(pipeline.PASSES)),
        ("usage.md", anyshape.__all__),
    ],
    ids=["ops", "passes", "public names"],
)
def test_reference_is_complete(page, names):
    text = (DOCS / page).read_text(encoding="utf-8")
    words = set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    assert [name for name in names if not words & {name, name.removeprefix("relax.")}] == []
