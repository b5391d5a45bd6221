"""The page of `anyshape explore` in a browser that is 1280 pixels wide."""

import re

import numpy as np
import onnx
import pytest
from tests.helpers.browser import CHROMIUM, Browser
from tests.helpers.explorer import HEADER, NODE, SYMBOL, explore, explore_diamond, onnx_file
from tests.helpers.onnx_models import reference
from tests.helpers.support import EXAMPLES, expand_types

import anyshape
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.dim.syntax import dim_from_text

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed")

TABS = "passes", "graph", "heap", "memory", "kernels", "code"
READY = "document.querySelector('#tabs button')"
CUT_OFF = """() => [...document.querySelectorAll("body *:not(svg, svg *, input)")]
  .filter((node) => node.clientWidth && node.scrollWidth > node.clientWidth + 1
    && getComputedStyle(node).overflowX !== "visible"
    || node.getBoundingClientRect().right > innerWidth + 1)
  .map((node) => `${node.tagName}.${node.className}: ${node.textContent.slice(0, 60)}`)"""
SEARCH_ALL = """(names) => names.map((name) => {
  const box = document.getElementById("search");
  box.value = name;
  box.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
  const text = (kind) => document.querySelector(`footer .about-${kind}`)?.textContent ?? null;
  return Object.fromEntries(
    ["node", "tensor", "type", "kernels", "readers", "fate"].map((kind) => [kind, text(kind)]));
})"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def browser(chromium):
    chromium.errors.clear()
    yield chromium
    assert chromium.errors == []


@pytest.fixture(scope="module")
def diamond(tmp_path_factory):
    return explore_diamond(tmp_path_factory.mktemp("explore"), "--threads", "1")


def visit(browser, page, tab="passes"):
    browser.load("Page.navigate", url="about:blank")
    browser.load("Page.navigate", READY, url=f"{page.as_uri()}#tab={tab}")


def search(browser, text):
    browser.type("#search", text)
    browser.press("Enter")


def figures(browser):
    return {
        label: value
        for value, label in browser.run(
            "() => [...document.querySelectorAll('.whole .figure')]"
            ".map((node) => [...node.childNodes].map((part) => part.textContent))"
        )
    }


def test_a_node_is_marked_in_every_stage_and_tab(browser, diamond):
    path, page, report = diamond
    (graph,), group = report["graphs"], report["graphs"][0]["groups"][0]
    node = graph["nodes"][group["members"][-1]]
    value, name = f"%{node['names'][0]}", f"@{group['kernel']}"
    visit(browser, page)
    assert browser.run("() => document.title").startswith(path.name)
    assert browser.texts(".stage .label") == [stage["name"] for stage in report["stages"]]
    search(browser, NODE)
    assert browser.texts(".about-node, .about-value, .about-kernels") == [NODE, value, name]
    browser.click(".stage .label", "source")
    for stage in report["stages"]:
        assert set(browser.texts("main .chosen")) == {value}, stage["name"]
        if stage["name"] == "fuse-ops":
            for change, callee in (("added", name), ("removed", f"@{node['kernel']}")):
                lines = browser.texts(f".{change} code")
                assert any(f"{value} = relax.call_dps {callee}(" in line for line in lines)
        browser.press("]")
    for tab in TABS:
        browser.click(f"#tab-{tab}")
        assert tab in ("heap", "code") or browser.texts("main .chosen"), tab
        assert browser.texts("b") == browser.run(CUT_OFF) == [], tab

    browser.click("#tab-graph")
    index, _, _, _, type, parent, chip, source = browser.cells(".list .node")[group["members"][-1]]
    assert (index, chip, source) == (str(group["members"][-1]), name, NODE)
    assert (type, parent) == (f'f32["{SYMBOL}", 32]', f"→ {node['post_dominator']}")
    assert browser.texts(".dominator .gutter") == [str(node["post_dominator"])]
    browser.click(".list .value", "%x")
    assert browser.texts(".about-value, .about-readers") == ["%x", "first"]
    browser.click("#tab-heap")
    rows = browser.cells("tbody tr")
    assert ["H[0]", "64", f'"{SYMBOL}"', "axis 0 of %x"] in rows
    assert ["8,192", f'"{SYMBOL}" * 128'] in [row[1:3] for row in rows]


def test_odd_names_are_text_that_leads_to_its_node(browser, tmp_path):
    names = ["__proto__", "a\tb", "{0.real} {", '"\\', "<img src=x onerror=alert(1)>", "é" * 400]
    text = """main (float[n, 4] x, float[m, 4] z) => (float[n, 4] y) {
      a = Exp(x)  b = Neg(a)  c = Add(b, z)  d = Abs(c)  e = Softmax(d)  y = Sin(e)
    }"""
    model = onnx.parser.parse_model(HEADER + text)
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    for port, symbol in zip(model.graph.input, ("constructor", "{1} & =#%"), strict=True):
        port.type.tensor_type.shape.dim[0].dim_param = symbol
    onnx.save(model, path := tmp_path / "odd.onnx")
    visit(browser, explore(path, tmp_path, "--threads", "1")[0])
    found = browser.run(SEARCH_ALL, names)
    assert [each["node"] for each in found] == names
    for tab in TABS:
        browser.click(f"#tab-{tab}")
        assert browser.texts("img") == browser.run(CUT_OFF) == [], tab
    browser.click("#tab-memory")
    browser.type(".size:last-child input", "5")
    browser.load("Page.reload", READY)
    assert names[2] in browser.texts(".problem")[0]


def test_a_long_listing_is_built_as_it_comes_into_sight(browser, diamond):
    visit(browser, diamond[1])
    browser.click(".stage .label", diamond[2]["stages"][-1]["name"])
    list, last = "document.querySelector('.list')", "document.querySelector('.list > :last-child')"
    assert len(browser.texts(".row")) < 100 < browser.run(f"() => {list}.scrollHeight / 22")
    browser.run(f"() => ({list}.scrollTop = {list}.scrollHeight)")
    browser.wait_until(f"{last}.children.length")


def test_a_search_with_no_match_keeps_the_choice(browser, diamond):
    visit(browser, diamond[1], "graph")
    search(browser, "seco")
    search(browser, "<b>absent")
    assert browser.texts("#found, .about-node") == ["Nothing is called “<b>absent”.", "second"]


def test_a_kernel_shows_its_code_side_by_side(browser, diamond):
    _, page, report = diamond
    call = report["calls"][0]
    name = call["kernel"]
    visit(browser, page, "kernels")
    browser.click("td .chip", f"@{name}")
    assert browser.texts(".pane h3") == ["te", "Loops", "LLVM IR", "Assembly"]
    te, loops, llvm, assembly = browser.texts(".pane .text")
    assert te.startswith(f"te.func @{name}(") and loops.startswith(f"kernel.func @{name}(")
    assert f'define void @"kernel.{name}"' in llvm and f"kernel.{name}:" in assembly
    # The innermost loop is a function that products share.
    assert "kernel.func @matmul_strip" in loops and re.search(r"matmul_strip\d+:", assembly)
    tops = browser.run("() => [...document.querySelectorAll('.pane')].map((x) => x.offsetTop)")
    assert len(set(tops)) == 1
    browser.click(".origins button", "Copy")
    nodes = f"MatMul first, Relu left, Neg right, Add {NODE}"
    assert browser.run("() => `${getSelection()}`").strip() == f"%{call['results'][0]}: {nodes}"


def test_memory_is_the_whole_or_a_message(browser, tmp_path):
    text = """main (float[n, 256] x) => (float[n, 256] y)
    <float[256] bias = {BIAS}, float[512, 1] places = {PLACES}, int64[1] zero = {0}> {
      n = Shape <end = 1> (x)
      first = Slice(places, zero, n)
      a = Add(x, first)
      s = Softmax <axis = 0> (a)
      t = Softmax(s)
      y = Add(t, bias)
    }"""
    for name, count in (("BIAS", 256), ("PLACES", 512)):
        text = text.replace(name, ", ".join(map(str, range(count))))
    page, _ = explore(onnx_file(tmp_path, text), tmp_path, "--no-run")
    visit(browser, page, "memory")
    browser.type(".size input", "512")
    shown = figures(browser)
    arena = shown.pop("arena")
    assert 512 <= float(arena.removesuffix(" KiB")) < 520
    assert float(shown.pop("in all").removesuffix(" MiB")) * 1024 == pytest.approx(
        3 + 512 + 512 + float(arena.removesuffix(" KiB")), abs=1
    )
    none = dict.fromkeys(("state", "other tensors, at most"), "0 B")
    assert shown == {"weights": "3 KiB", "inputs": "512 KiB", "outputs": "512 KiB", **none}
    for size in ("-5", "1.5", "abc", "", "9" * 20, "513"):
        browser.type(".size input", size)
        (message,) = browser.texts(".problem")
        expected = {"513": "min(n, 512)", "": "n takes", "9" * 20: "too large"}.get(size, size)
        assert expected in message and browser.texts(".figure, .box") == []
    browser.click("#tab-heap")
    assert [row[:2] for row in browser.cells("tr.failed")] == [["fails", "n == min(n, 512)"]]
    browser.type(".size input", "512")
    assert browser.texts(".problem, .failed") == []


def test_the_plan_is_drawn_at_the_size_that_is_typed(browser, diamond):
    visit(browser, diamond[1], "memory")
    # Two temporaries are live at once, of 32 and of 8 floats a row.
    assert figures(browser)["arena"] == "10 KiB"
    boxes = "[...document.querySelectorAll('.box rect')]"
    heights = browser.run(f"() => {boxes}.map((box) => box.getBBox().height)")
    assert max(heights) / min(heights) == pytest.approx(4, rel=0.05)
    browser.type(".size input", "1024")
    assert figures(browser)["arena"] == "160 KiB"


def test_the_tile_programs_heap_has_both_symbols(browser, tmp_path):
    page, _ = explore(EXAMPLES / "tile_extern.mlir", tmp_path, "--dim", "m=8", "--no-run")
    visit(browser, page, "heap")
    rows = [row[1:3] for row in browser.cells("tbody tr")]
    assert rows == [["4", "n"], ["8", "m"], ["16", "m * 2"], ["256", "m * n * 8"]]


def test_reload_and_back_keep_the_tab_the_sizes_and_the_choice(browser, diamond):
    def state():
        size = browser.run("() => document.querySelector('.size input')?.value")
        return [*browser.texts("[aria-selected=true], .about-node"), size]

    visit(browser, diamond[1], "heap")
    browser.click("#tab-memory")
    browser.type(".size input", "7")
    search(browser, NODE)
    assert state() == (expected := ["Memory", NODE, "7"])
    browser.load("Page.reload", READY)
    assert state() == expected
    browser.click("#tab-graph")
    browser.run("() => history.back()")
    browser.wait_until("document.querySelector('.whole')")
    assert state() == expected
    browser.load("Page.navigate", url="about:blank")
    browser.run("() => void setTimeout(() => history.back())")
    browser.wait_until(READY)
    assert state() == expected


def test_reload_keeps_the_kernel_whose_value_is_chosen(browser, diamond):
    name = diamond[2]["calls"][-1]["kernel"]
    visit(browser, diamond[1], "kernels")
    browser.run("(key) => document.querySelector(`td [data-key^='${key}']`).focus()", f"@{name}")
    browser.press(" ")
    browser.click(".pane .value", "%in0")
    browser.load("Page.reload", READY)
    assert browser.texts(".pane .text")[0].startswith(f"te.func @{name}(")
    assert set(browser.texts("main .chosen")) == {"%in0"}


def test_a_tensor_that_is_passed_on_leads_to_its_kernel(browser, tmp_path):
    text = """main (float[n] x) => (float[n] y) {
      [grow] a = Exp(x)
      [drop] b, mask = Dropout(a)
      y = Neg(b)
    }"""
    visit(browser, explore(onnx_file(tmp_path, text), tmp_path, "--no-run")[0])
    grow, drop, mask = browser.run(SEARCH_ALL, ["grow", "drop", "mask"])
    assert drop["kernels"] == grow["kernels"] is not None and "changes nothing" in drop["fate"]
    assert mask["kernels"] is None and "nothing needs it" in mask["fate"]


def test_no_check_fails_by_a_size_that_the_page_has_guessed(browser, tmp_path):
    text = """relax.func @main(%x: f32[n]) -> f32[?] {
      %found = relax.call_packed "find"(%x) : (f32[n]) -> f32[?]
      %y = relax.match_shape %found : f32[?] -> f32[m]
      relax.assert m <= 2, "too many"
      relax.return %y : f32[m]
    }"""
    (path := tmp_path / "open.mlir").write_text(expand_types(text))
    visit(browser, explore(path, tmp_path, "--no-run")[0], "heap")
    assert browser.texts(".failed") == [] and "depends on the run" in browser.texts("td")
    browser.type("input[aria-label=m]", "3")
    assert [row[:2] for row in browser.cells("tr.failed")] == [["fails", "m <= 2"]]


def test_a_timed_result_of_a_called_function_leads_to_its_node(browser, tmp_path):
    text = """relax.func private @inner(%a: f32[k]) -> f32[k] {
      %b = relax.exp %a : (f32[k]) -> f32[k]
      relax.return %b : f32[k]
    }
    relax.func @main(%x: f32[n]) -> f32[n] {
      %y = relax.call @inner(%x) : (f32[n]) -> f32[n]
      relax.return %y : f32[n]
    }"""
    (path := tmp_path / "nested.mlir").write_text(expand_types(text))
    visit(browser, explore(path, tmp_path, "--threads", "1")[0], "kernels")
    browser.click("td .value")
    assert browser.texts(".about-node") == ["nested.mlir:2:7"]


@pytest.mark.parametrize(
    ("tab", "control"),
    [
        ("passes", "#tab-graph"),
        ("passes", "#search"),
        ("passes", ".stage:nth-of-type(3)"),
        ("graph", ".list .node:nth-child(3) .value"),
        ("kernels", "td .value"),
        ("memory", ".size input"),
    ],
)
def test_the_focus_survives_enter(browser, diamond, tab, control):
    visit(browser, diamond[1], tab)
    browser.type("#search", "first")
    browser.run("(control) => document.querySelector(control).focus()", control)
    browser.press("Enter")
    assert browser.run("(x) => document.activeElement === document.querySelector(x)", control)


@pytest.fixture(scope="module")
def minilm(minilm_path, tmp_path_factory):
    return explore(minilm_path, tmp_path_factory.mktemp("minilm"), "--no-run")


@pytest.mark.slow
def test_every_name_in_minilm_leads_to_its_shape_and_its_kernel(browser, minilm, minilm_path):
    """The compiler's records come from a compile of its own, which keeps no origins."""
    types, kernels, givers = {}, {}, {}

    def record(name, module, _):
        for op in module.walk() if name in ("infer-shapes", "plan-memory") else ():
            if name == "infer-shapes" and isinstance(op, relax.TensorOp | relax.CallDpsOp):
                types[place(op)] = op.results[0]
            elif isinstance(op, relax.CallDpsOp) and not op.parent_op().initializer:
                givers[op.outputs[0].name_hint] = f"@{op.kernel}"
        if name == "plan-memory":
            kernels.update((f"@{op.symbol}", str(op)) for op in module.ops if "func" in op.name)

    anyshape.lower(minilm_path, stop_at="shape_heap", after_pass=record)
    graph = (model := onnx.load(minilm_path)).graph
    sizes = {"batch_size": 2, "sequence_length": 5}
    tensors = [node.output[0] for node in graph.node]
    graph.ClearField("output")
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, tensors))
    feeds = {input.name: np.ones((2, 5), np.int64) for input in graph.input}
    arrays = dict(zip(tensors, reference(model).run(tensors, feeds), strict=True))

    def shape(type):
        dims = re.findall(r"(?:[^,(]|\([^)]*\))+", type[type.index("[") + 1 : -1])
        values = {Symbol(name): Dim.of(size) for name, size in sizes.items()}
        return tuple(dim_from_text(dim.strip()).substitute(values).constant for dim in dims)

    visit(browser, minilm[0], "kernels")
    names = [node.name for node in graph.node]
    seen = dict(zip(names, browser.run(SEARCH_ALL, names), strict=True))
    by_tensor = browser.run(SEARCH_ALL, tensors)
    assert by_tensor == list(seen.values())

    readers = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    marks = {"MatMul": "sum(", "Softmax": "exp(", "Erf": "erf(", "Sqrt": "sqrt(", "Div": " / "}
    for node in graph.node:
        found, value = seen[node.name], types.get(node.name)
        assert (found["node"], found["tensor"] or node.name) == (node.name, node.output[0])
        assert shape(found["type"]) == arrays[node.output[0]].shape, node.name
        if value is None:
            assert found["fate"].startswith("Folded away"), node.name
            continue
        assert found["type"] == f"{value.type.dtype}[{', '.join(map(str, value.type.shape))}]"
        if found["kernels"] is None:
            assert isinstance(value.owner, relax.ReshapeOp) and "view" in found["fate"], node.name
            continue
        assert marks.get(node.op_type, "") in kernels[found["kernels"]], node.name
        # A value keeps its name as long as a call gives it. Any other is fused with its readers.
        if value.name_hint in givers:
            assert found["kernels"] == givers[value.name_hint], node.name
        elif re.search(r"/(query|key|value)/", node.name):
            assert found["kernels"] == givers["merged1"], node.name
        else:
            following = [x for x in readers[node.output[0]] if x.op_type != "Shape"]
            assert {seen[x.name]["kernels"] for x in following} == {found["kernels"]}, node.name

    weights = browser.run(SEARCH_ALL, [weight.name for weight in graph.initializer])
    for weight, found in zip(graph.initializer, weights, strict=True):
        (reader,) = readers[weight.name]
        assert (found["node"], shape(found["type"])) == (weight.name, tuple(weight.dims))
        assert (found["readers"], found["kernels"]) == (reader.name, seen[reader.name]["kernels"])


@pytest.mark.slow
def test_nothing_of_minilm_is_cut_off(browser, minilm):
    visit(browser, minilm[0])
    search(browser, "/encoder/layer.0/attention/self/Div")
    for tab in TABS:
        browser.click(f"#tab-{tab}")
        assert browser.run(CUT_OFF) == [], tab
    browser.click("#tab-memory")
    assert re.fullmatch(r"86\.\d+ MiB", figures(browser)["weights"])
    assert minilm[0].stat().st_size < 1 << 20
