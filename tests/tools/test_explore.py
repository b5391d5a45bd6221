"""`anyshape explore`: what it records, and the page in a browser."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import onnx
import pytest
from tests.helpers.support import EXAMPLES, PIPELINE, ROOT, expand_types

import anyshape
from anyshape.tools.cli import main
from anyshape.tools.explorer.history import ADDED, REMOVED

NODE = "</script><b>"
SYMBOL = "<!--<b>rows"
MODEL = f"""<ir_version: 9, opset_import: ["" : 18]>
diamond (float[n, 16] x, float[16, 32] w, float[32, 8] v) => (float[n, 8] y) {{
  [first] p = MatMul(x, w)
  [left] a = Relu(p)
  [right] b = Neg(p)
  ["{NODE}"] s = Add(a, b)
  [second] q = MatMul(s, v)
  [last] y = Softmax(q)
}}"""
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def explore(source, folder, *options):
    assert main(["explore", str(source), "-o", str(folder / "report.html"), *options]) == 0
    page = (folder / "report.html").read_text(encoding="utf-8")
    (data,) = re.findall(r'<script id="report"[^>]*>(.*?)</script>', page, re.DOTALL)
    return page, json.loads(data)


@pytest.fixture(scope="module")
def diamond(tmp_path_factory):
    model, folder = onnx.parser.parse_model(MODEL), tmp_path_factory.mktemp("explore")
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_param = SYMBOL
    onnx.save(model, path := folder / "<b>$data.onnx")
    return path, *explore(path, folder, "--dim", f"{SYMBOL}=64", "--threads", "1")


def test_the_page_is_one_file_in_which_names_are_text(diamond):
    path, page, report = diamond
    assert not re.findall(r"<b>|<!--|\b(?:src|href)=|url\(|innerHTML", page)
    assert page.count("</script>") == 2
    assert str(path.parent) not in page
    assert NODE in [node["source"] for node in report["graphs"][0]["nodes"]]


def test_each_stage_is_the_ir_and_its_changes_lead_there(diamond):
    path, _, report = diamond
    expected = {}
    anyshape.lower(
        path,
        after_pass=lambda name, module, _: expected.update({name: list(map(str, module.ops))}),
    )

    def without(change, stage):
        texts = (
            "\n".join(report["lines"][row // 3] for row in rows if row % 3 != change)
            for _, rows in stage["functions"]
        )
        return list(filter(None, texts))

    source, *stages = report["stages"]
    assert [stage["name"] for stage in stages] == [item.name for item in PIPELINE]
    text = without(REMOVED, source)
    for stage in stages:
        if stage["functions"] is not None:
            assert sorted(without(ADDED, stage)) == sorted(text), stage["name"]
            text = without(REMOVED, stage)
        assert text == expected[stage["name"]], stage["name"]


def test_the_graph_has_post_dominators_and_groups(diamond):
    (graph,) = diamond[2]["graphs"]
    index = {node["source"]: i for i, node in enumerate(graph["nodes"]) if node["kernel"]}
    first = graph["nodes"][index["first"]]
    assert first["users"] == [index["left"], index["right"]]
    assert first["post_dominator"] == index[NODE]
    assert graph["groups"][0]["members"] == [index[n] for n in ("first", "left", "right", NODE)]


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed")
def test_the_page_in_a_browser(diamond, tmp_path):
    path, page, report = diamond
    probe = (ROOT / "tests/helpers/explore_probe.js").read_text(encoding="utf-8")
    name = json.dumps(NODE).replace("<", "\\u003c")
    script = f"<script>const NODE = {name};\n{probe}</script></body>"
    (tmp_path / "probed.html").write_text(page.replace("</body>", script), encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--window-size=1400,900", "--dump-dom"]
    flags += ["--no-first-run", "--disable-background-networking", "--disable-quic"]
    flags += ["--disable-component-update", "--disable-sync"]
    # Chromium refuses to start its sandbox as root.
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [CHROMIUM, *flags, (tmp_path / "probed.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = json.loads(unquote(re.search(r'<pre id="seen">(.*?)</pre>', dom)[1]))

    assert (seen["errors"], seen["markup"]) == ([], 0)
    assert seen["title"].startswith(path.name)
    assert seen["stages"] == [stage["name"] for stage in report["stages"]]

    # The search finds the node's value, which every stage and view then marks.
    (graph,), group = report["graphs"], report["graphs"][0]["groups"][0]
    node = graph["nodes"][group["members"][-1]]
    value, kernel = f"%{node['names'][0]}", f"@{group['kernel']}"
    assert seen["footer"].startswith(value)
    assert f"from {NODE}computed in {kernel}" in seen["footer"]
    assert [seen["chosen"][name] for name in seen["stages"]] == [[value]] * len(seen["stages"])
    assert all(seen["chosen"][view] for view in ("graph", "memory", "kernels"))
    assert seen["clicked"] == "%x"

    assert any(f"{value} = relax.call_dps {kernel}(" in line for line in seen["added"])
    assert any(f"{value} = relax.call_dps @{node['kernel']}(" in line for line in seen["removed"])
    index, _, _, _, type, parent, chip, source = seen["graph"][group["members"][-1]]
    assert (index, chip, source) == (str(group["members"][-1]), kernel, NODE)
    assert (type, parent) == (f'f32["{SYMBOL}", 32]', f"→ {node['post_dominator']}")
    assert seen["dominator"] == [str(node["post_dominator"])]
    assert ["H[0]", "64", f'"{SYMBOL}"', "axis 0 of %x"] in seen["heap"]
    assert ["8,192", f'"{SYMBOL}" * 128'] in [row[1:3] for row in seen["heap"]]
    assert any(f"Add {NODE}" in row[-1] and row[0] == kernel for row in seen["kernels"])

    # Two temporaries are live at once, of 32 and of 8 floats a row.
    assert seen["arena"] == ["10 KiB", "160 KiB"]
    assert seen["boxes"][value] / min(seen["boxes"].values()) == pytest.approx(4, rel=0.05)
    assert seen["rows"]["built"] < 100 < seen["rows"]["in_all"]
    assert seen["rows"]["covers"]


def test_loops_and_sizes_that_depend_on_values(tmp_path):
    _, report = explore(EXAMPLES / "collatz.mlir", tmp_path, "--target", "cuda")
    assert report["stages"][-1]["name"] == "schedule-cuda"
    assert "relax.loop" in [node["op"] for graph in report["graphs"] for node in graph["nodes"]]
    assert report["symbols"]
    assert not any(symbol["is_input"] for symbol in report["symbols"])
    assert report["timing"]["kernels"] == []


def test_a_model_that_cannot_run_still_has_a_page(tmp_path, capsys):
    text = """relax.func @main(%x: f32[n]) -> f32[n] where n <= 9 {
      %y = relax.call_dps "elsewhere"(%x) : (f32[n]) -> f32[n]
      relax.return %y : f32[n]
    }"""
    (path := tmp_path / "extern.mlir").write_text(expand_types(text))
    _, report = explore(path, tmp_path)
    assert "elsewhere" in report["timing"]["reason"]
    assert "warning: the kernels are not timed" in capsys.readouterr().err
    assert report["heaps"][0]["checks"] == [
        ["H[0] <= 9", "the arguments of main break a constraint"]
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tile.mlir --dim k=2 -o report.html", "there is no symbol k"),
        ("tile.mlir --threads 0 -o report.html", "threads"),
        ("absent.onnx -o report.html", "cannot read absent.onnx"),
        ("tile.mlir -o absent/report.html", "there is no such folder"),
        ("tile.mlir -o .", "it is a folder"),
        ("tile.mlir -o tile.mlir", "it is the model"),
    ],
)
def test_bad_input_is_a_message_and_no_page(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "tile.mlir", tmp_path)
    assert main(["explore", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["tile.mlir"]
