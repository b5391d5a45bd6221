"""What `anyshape explore` records. `test_explore_page.py` uses the page in a browser."""

import re
import shutil

import numpy as np
import onnx
import pytest
from tests.helpers.explorer import HEADER, NODE, explore, explore_diamond, onnx_file
from tests.helpers.support import EXAMPLES, PIPELINE, expand_types

import anyshape
from anyshape.tools.cli import main
from anyshape.tools.explorer.history import ADDED, REMOVED


@pytest.fixture(scope="module")
def diamond(tmp_path_factory):
    return explore_diamond(tmp_path_factory.mktemp("explore"), "--no-run")


def test_the_page_is_one_file_in_which_names_are_text(diamond):
    path, page, report = diamond
    page = page.read_text(encoding="utf-8")
    assert not re.findall(r"<b>|<!--|\b(?:src|href)=|url\(|innerHTML", page)
    assert page.count("</script>") == 2
    assert str(path.parent) not in page + str(report)
    assert NODE in [source["name"] for source in report["sources"]]


def test_the_folder_is_taken_out_of_the_paths_of_weights_and_not_out_of_names(tmp_path):
    """A model in /model/ may well have a node that is called /model/layers.0/Add."""
    (folder := tmp_path / "mod\u00e8le").mkdir()
    text = "main (float[n, 1024] x, float[m, 1024] z) => (float[n, 1024] y) { y = Sum(x, z, w) }"
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1024, np.float32), "w"))
    model.graph.node[0].name = f"{folder}/Sum"
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    lines = explore(folder / "m.onnx", tmp_path, "--no-run")[1]["lines"]
    assert any('"m.data"' in line for line in lines)
    named = [line for line in lines if tmp_path.name in line]
    assert named and all("le/Sum" in line and "m.data" not in line for line in named)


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
    names = [source["name"] for source in diamond[2]["sources"]]
    index = {
        names[number]: i for i, node in enumerate(graph["nodes"]) for number in node["sources"]
    }
    first = graph["nodes"][index["first"]]
    assert first["users"] == [index["left"], index["right"]]
    assert first["post_dominator"] == index[NODE]
    assert graph["groups"][0]["members"] == [index[n] for n in ("first", "left", "right", NODE)]


def test_loops_and_sizes_that_depend_on_values(tmp_path):
    _, report = explore(EXAMPLES / "collatz.mlir", tmp_path, "--target", "cuda")
    assert report["stages"][-1]["name"] == "schedule-cuda"
    assert "relax.loop" in [node["op"] for graph in report["graphs"] for node in graph["nodes"]]
    assert report["symbols"]
    assert not any(symbol["is_input"] for symbol in report["symbols"])
    assert report["timing"]["kernels"] == []
    code = {kernel["name"]: kernel for kernel in report["code"]}
    for call in report["calls"]:
        launched = [code[name] for name in code[call["kernel"]]["callees"]]
        assert any("ptx_kernel" in x["llvm"] and ".entry" in x["assembly"] for x in launched)


def test_each_node_has_a_fate(tmp_path):
    text = """main (float[n, 4] x, bool c) => (float[n, 4] y, float[4, n] r)
    <float[4] w = {1, 2, 3, 4}, float[2] spare = {1, 2}, bool no = {0}, int64[2] to = {4, -1}> {
      [measure] s = Shape(x)
      [two] k = Constant <value = float {2}> ()
      [copy] same = Identity(x)
      [prepare] e = Exp(w)
      [unneeded] u = Sin(x)
      [view] r = Reshape(x, to)
      [fixed] f = If(no) <
        then_branch = a () => (float[n, 4] t) { [never] t = Cos(x) },
        else_branch = b () => (float[n, 4] t2) { [always] t2 = Mul(same, e) }>
      [open] y = If(c) <
        then_branch = a () => (float[n, 4] t3) { [twice] t3 = Mul(f, k) },
        else_branch = b () => (float[n, 4] t4) { [twice] t4 = Neg(f) }>
    }"""
    _, report = explore(onnx_file(tmp_path, text), tmp_path, "--no-run")
    found = {}
    for source in report["sources"]:
        kernels = [report["calls"][call]["kernel"].rstrip("0123456789") for call in source["calls"]]
        found.setdefault(source["name"], []).append((source["fate"], *kernels))
    assert found == {
        **{name: [("input",)] for name in ("x", "c")},
        **{name: [("weight",)] for name in ("w", "spare", "no", "to")},
        "measure": [("sizes",)],
        "two": [("constant",)],
        "copy": [("same",)],
        "prepare": [("once", "exp")],
        "unneeded": [("folded",)],
        "view": [("view",)],
        "fixed": [("computed", "mul")],
        "never": [("skipped",)],
        "always": [("computed", "mul")],
        "open": [("computed", "mul", "neg")],
        "twice": [("computed", "mul"), ("computed", "neg")],
    }
    sources = {source["name"]: source for source in report["sources"]}
    assert sources["measure"]["results"][0]["elements"] == "n, 4"
    assert [report["sources"][i]["name"] for i in sources["w"]["readers"]] == ["prepare"]


def held(report):
    found = report["footprint"]
    return sorted((x["kind"], x["name"], report["formulas"][x["size"]]["text"]) for x in found)


def test_state_counts_once_if_it_grows_in_place_and_else_twice(tmp_path):
    text = """main (float[n, 4] x, float[p, 4] past, float[4] total)
      => (float[4] y, float[q, 4] present, float[4] next) {
      present = Concat <axis = 0> (past, x)
      axes = Constant <value = int64[1] {0}> ()
      y = ReduceSum <keepdims = 0> (present, axes)
      next = Add(total, y)
    }"""
    state = "--state", "past=present", "--state", "total=next"
    _, report = explore(onnx_file(tmp_path, text), tmp_path, *state)
    assert held(report) == [
        ("inputs", "x", "n * 16"),
        ("other", "%sum0_split_transform", "((n + p + 4095) floordiv 4096) * 16"),
        ("outputs", "y", "16"),
        ("state", "next", "16"),
        ("state", "past", "n * 16 + p * 16"),
        ("state", "total", "16"),
    ]


def test_an_input_without_a_rank_has_the_sizes_that_it_is_matched_with(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((3, 5), np.float32))
    _, report = explore(EXAMPLES / "tile_extern.mlir", tmp_path, "-i", f"x={tmp_path / 'x.npy'}")
    assert {symbol["name"]: symbol["size"] for symbol in report["symbols"]} == {"m": 5, "n": 3}
    assert held(report) == [("inputs", "x", "m * n * 4"), ("outputs", "output0", "m * n * 8")]


def test_a_model_that_cannot_run_still_has_a_page(tmp_path, capsys):
    text = """relax.func @main(%x: f32[n]) -> f32[n] where n <= 9 {
      %y = relax.call_dps "elsewhere"(%x) : (f32[n]) -> f32[n]
      relax.return %y : f32[n]
    }"""
    (path := tmp_path / "extern.mlir").write_text(expand_types(text))
    _, report = explore(path, tmp_path)
    assert "elsewhere" in report["timing"]["reason"]
    assert "warning: the kernels are not timed" in capsys.readouterr().err
    (check,) = report["heaps"][0]["checks"]
    assert check["written"] == "H[0] <= 9"
    assert check["reason"] == "the arguments of main break a constraint"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tile.mlir --dim k=2 -o report.html", "there is no symbol k"),
        ("tile.mlir --state x -o report.html", "--state takes INPUT=OUTPUT"),
        ("tile.mlir --state k=output0 -o report.html", "there is no input k"),
        ("tile.mlir --state x=a --state x=b -o report.html", "names an input twice"),
        ("tile.mlir --target cuda --quantize int4 -o report.html", "option of the target 'cpu'"),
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
