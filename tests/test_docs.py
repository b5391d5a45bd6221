"""Runs the code blocks of each page in order, in one folder and one namespace.

python     is run; an `output` block after it holds what it prints
mlir       is compiled
console    runs each `$` line, which is followed by what it prints
sh         runs each line, which has to succeed. make only says what it would do, since it
           would install packages and run these tests
c          is saved, for another block to compile
text       is a sketch, and is not run

A block that starts with a comment such as `// tile.mlir` is saved under that name. In expected
output, `...` stands for any text. The line above a block may be `<!-- needs PROGRAM -->`,
`<!-- imports PACKAGE -->`, or `<!-- refused -->` for code that must raise one of anyshape's errors.
The folder has the examples, and a tiny `model.onnx` with the inputs of a sentence encoder.
"""

import doctest
import io
import platform
import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import pytest
from tests.helpers.language_models import write_llama
from tests.helpers.support import EXAMPLES, ROOT
from xdsl.xdsl_opt_main import xDSLOptMain

import anyshape
from anyshape.dialects.relax import RELAX
from anyshape.dialects.te import TE
from anyshape.tools import bench, cli, opt
from anyshape.tools.timing import Method

DOCS = ROOT / "docs"
ALL_PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
PAGES = [page for page in ALL_PAGES if page.name != "tutorial.md"]
COMMANDS = {
    "anyshape": cli.main,
    "anyshape-opt": opt.main,
    "xdsl-opt": lambda arguments: xDSLOptMain(args=arguments).run() or 0,
}
ENCODER = """<ir_version: 9, opset_import: ["" : 18]>
encoder (
  int64[batch_size, sequence_length] input_ids,
  int64[batch_size, sequence_length] attention_mask,
  int64[batch_size, sequence_length] token_type_ids
) => (int64[batch_size, sequence_length] hidden) {
  both = Add(input_ids, token_type_ids)
  hidden = Mul(both, attention_mask)
}"""

_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"// ([\w-]+\.\w+)\n")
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
    if block.marker != "refused":
        return printed_by(exec, code, namespace)
    with pytest.raises(anyshape.Error) as raised:
        exec(code, namespace)
    return f"{raised.typename}: {raised.value}"


def compile_program(block):
    path = Path(f"line{block.line}.mlir")
    path.write_text(block.text, encoding="utf-8")
    externs = dict.fromkeys(_PACKED_NAME.findall(block.text), pytest.fail)
    if block.marker == "refused":
        with pytest.raises(anyshape.CompileError):
            anyshape.compile(path, externs=externs)
    else:
        anyshape.compile(path, externs=externs)


def run_command(line):
    """Its exit status, and what it printed."""
    command, *arguments = shlex.split(line, comments=True)
    if command in COMMANDS:
        statuses = []
        printed = printed_by(lambda: statuses.append(COMMANDS[command](arguments)))
        return statuses[0], printed
    if command == "make":
        arguments = ["--dry-run", "-C", ROOT, *arguments]
    elif command == "pip":
        pytest.fail(f"`{line}` would change the environment")
    done = subprocess.run([command, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def run_console(block):
    for step in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
        line, _, expected = step.partition("\n")
        status, printed = run_command(line)
        check_output(block, expected, printed)
        if status and "error:" not in expected:
            pytest.fail(f"`{line}` failed:\n{printed}", pytrace=False)


def run_script(lines):
    for line in lines:
        status, printed = run_command(line)
        if status:
            pytest.fail(f"`{line}` failed:\n{printed}", pytrace=False)


def run_page(page):
    namespace, printed = {"__name__": "__main__"}, ""
    for block in blocks_of(page):
        match (block.marker or "").split():
            case ["needs", program] if not shutil.which(program):
                continue
            case ["imports", package] if not find_spec(package):
                continue
            case ["needs" | "imports", _] | ["refused"] | []:
                pass
            case _:
                pytest.fail(f"{page.name}:{block.line} has the unknown marker {block.marker!r}")
        if named := _FILE_NAME.match(block.text):
            Path(named[1]).write_text(block.text, encoding="utf-8")
        match block.language:
            case "python":
                printed = run_python(block, namespace)
            case "output":
                check_output(block, block.text, printed)
            case "mlir":
                compile_program(block)
            case "console":
                run_console(block)
            case "sh":
                run_script(block.text.splitlines())
            case other if other != "text" and not named:
                pytest.fail(f"{page.name}:{block.line} is a block that nothing runs")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    onnx.save(onnx.parser.parse_model(ENCODER), tmp_path / "model.onnx")
    # A folder comes before the hub's model of its name.
    (smollm := tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct").mkdir(parents=True)
    write_llama(smollm)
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
        "```sh\nanyshape run absent.mlir\n```\n",
        "```console\n$ anyshape run absent.mlir\n...\n```\n",
        "<!-- refused -->\n```python\npass\n```\n",
        "<!-- not run -->\n```python\npass\n```\n",
        "```bash\ntrue\n```\n",
    ],
    ids=["output", "command", "program", "script", "status", "refusal", "marker", "language"],
)
def test_stale_page_fails(text, folder):
    (folder / "stale.md").write_text(text)
    with pytest.raises((pytest.fail.Exception, anyshape.CompileError)):
        run_page(folder / "stale.md")


def prose_of(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ALL_PAGES[1:] if f"{page.name}) |" not in readme] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("language.md", [op.name for dialect in (RELAX, TE) for op in dialect.operations]),
        ("usage.md", anyshape.__all__),
    ],
    ids=["ops", "public names"],
)
def test_reference_is_complete(page, names):
    text = (DOCS / page).read_text(encoding="utf-8")
    words = set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    assert [name for name in names if not words & {name, name.removeprefix("relax.")}] == []


def test_the_reference_is_what_the_definitions_give():
    maker = runpy.run_path(str(DOCS / "make_reference.py"))
    if maker["PAGE"].read_text(encoding="utf-8") != maker["reference"]():
        pytest.fail(f"docs/reference.md is stale; run `{maker['COMMAND']}`", pytrace=False)


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_commands_in_prose_name_what_there_is(page):
    """These are benchmarks and long checks, which no test can afford to run."""
    text = page.read_text(encoding="utf-8")
    text = re.sub(r"-m (tests\.[\w.]+)", lambda found: found[1].replace(".", "/") + ".py", text)
    for name, options in re.findall(r"`(?:\w+=\S+ )*(?:python|pytest) (\S+\.py)([^`]*)`", text):
        assert (ROOT / name).is_file(), name
        sources = "".join(path.read_text() for path in (ROOT / name).parent.glob("*.py"))
        assert [
            flag for flag in re.findall(r"--[\w-]+", options) if f'"{flag}"' not in sources
        ] == []
    run_script(re.findall(r"`(make \w+)`", text))


@dataclass(frozen=True)
class Hurried(Method):
    round_seconds: float = 0
    settle_seconds: float = 0


@pytest.mark.parametrize(
    "command", ["anyshape", *(f"anyshape {name}" for name in cli.COMMANDS), "anyshape-opt"]
)
def test_help_has_an_example_that_works(command, folder, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    program, *arguments = command.split()
    with pytest.raises(SystemExit, match="0"):
        COMMANDS[program]([*arguments, "--help"])
    example = capsys.readouterr().out.splitlines()[-1]
    assert example.startswith(f"example: {command} ")
    if "x86-64" in example and platform.machine() != "x86_64":
        pytest.skip("the example compiles for x86-64")
    np.save("ids.npy", np.ones((2, 3), np.int64))
    monkeypatch.setattr(bench, "Method", Hurried)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Hello\n")))
    run_script([example.removeprefix("example: ")])
