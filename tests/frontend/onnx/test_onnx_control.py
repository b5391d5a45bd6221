"""If, Loop, Scan and functions."""

import numpy as np
import onnx
import onnx.reference
import pytest
from tests.helpers.differential import assert_agrees, floats
from tests.helpers.onnx_models import compare_onnx

import anyshape
from anyshape import CompileError, InputError
from anyshape.frontend.onnx import import_model

CONSTANTS = """zero = Constant<value_ints = [0]>() one = Constant<value_ints = [1]>()
    first = Constant<value_int = 0>() second = Constant<value_int = 1>()"""


def parse(signature, body, functions="", opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} g {signature} {{ {CONSTANTS} {body} }} {functions}")


def check(model, *runs, **options):
    names = [item.name for item in model.graph.input]
    all_feeds = (dict(zip(names, map(np.asarray, run), strict=True)) for run in runs)
    return compare_onnx(model, all_feeds, 1e-5, threads=1, **options)


def branches(then, otherwise):
    """Each is the nodes that give `r`."""
    return f"""<then_branch = t () => (float[] r) {{ {then} }},
        else_branch = e () => (float[] r) {{ {otherwise} }}>"""


def op_names(model, **options):
    return [op.name.removeprefix("relax.") for op in import_model(model, **options).walk()]


def test_nested_branches_read_constants_and_run_time_sizes_from_outside():
    inner = branches("r = Reshape(x, s)", "r = Add(x, w)").replace(" r", " q")
    body = f"""w = Constant<value_float = 2.0>()
    a = If(c) {branches(f"r = If(d) {inner}", "r = Mul(x, w)")}
    b = Reshape(a, s) y = Add(b, w)"""
    model = parse("(bool c, bool[1] d, float[n, m] x, int64[2] s) => (float[] y)", body)
    check(model, *((c, [d], floats(2, 3), [3, -1]) for c in (True, False) for d in (True, False)))


SQUEEZE_IF_ONE = f"""s = Shape<start = 1>(x) c = Equal(s, one)
    z = If(c) {branches("r = Squeeze(x, one)", "r = Identity(x)")}"""


def test_branches_of_different_ranks_each_get_the_rest_of_the_graph():
    again = f"c2 = Equal(s, one) y1 = If(c2) {branches('r = Neg(z)', 'r = Abs(z)')}"
    body = f"{SQUEEZE_IF_ONE} y0 = Softmax(z) {again}"
    model = parse("(float[n, m] x) => (float[] y0, float[] y1)", body)
    check(model, [floats(3, 1)], [floats(3, 2)], [floats(1, 1)], [floats(2, 0)])
    assert op_names(model).count("if") == 1


def test_a_squeezed_batch_goes_through_linear_layers():
    """torch's export of `linear(pool(x).squeeze()).squeeze()`."""
    body = """p = GlobalAveragePool(x) s = Squeeze(p) g = Gemm<transB = 1>(s, w)
    y0 = Softmax(g) y1 = Squeeze(g)"""
    model = parse("(float[n, 3, m] x, float[2, 3] w) => (float[n, 2] y0, float[n, 2] y1)", body)
    compiled = check(model, *([floats(n, 3, 4), floats(2, 3)] for n in (2, 1, 0)))
    assert compiled.outputs[0].shape == ("n", 2)
    assert op_names(model).count("if") == 1


def test_a_rank_stays_open_beyond_a_function_and_a_branch():
    function = """<domain: "local", opset_import: ["" : 18]>
    Tight (a) => (b, c) { b = Neg(a) c = Squeeze(b) }"""
    body = f"""u, v = local.Tight(x) w = If(c) {branches("r = Squeeze(u)", "r = Abs(v)")}
    y = Softmax<axis = 0>(w)"""
    model = parse("(bool c, float[n, 3] x) => (float[] y)", body, function)
    check(model, *((c, floats(n, 3)) for c in (True, False) for n in (1, 2)))


def test_a_squeeze_beyond_the_last_fork_must_give_the_likeliest_rank(monkeypatch):
    monkeypatch.setattr("anyshape.frontend.onnx.forks.MOST_FORKS", 1)
    body = "y0 = Squeeze(a) y1 = Squeeze(b)"
    model = parse("(float[n] a, float[m] b) => (float[] y0, float[] y1)", body)
    compiled = check(model, [floats(1), floats(2)], [floats(3), floats(2)])
    with pytest.raises(InputError, match="y1: the result must have 1 axes"):
        compiled(floats(2), floats(1))


def test_a_squeeze_in_a_loop_body():
    body = """y0, y1 = Loop(m, , x) <body = b (int64 i, bool c, float[?, 3] seen)
        => (bool again, float[?, 3] more, float[] row) {
        again = Identity(c) s = Squeeze(seen) more = Add(s, seen) row = ReduceSum<keepdims = 0>(s)
    }>"""
    model = parse("(int64 m, float[n, 3] x) => (float[] y0, float[] y1)", body)
    check(model, (2, floats(1, 3)), (3, floats(2, 3)))


def test_a_rank_stays_open_beyond_a_branch_that_is_always_taken():
    choice = branches(SQUEEZE_IF_ONE.replace(" r", " q") + " r = Neg(z)", "r = Neg(x)")
    body = f"yes = Less(zero, one) w = If(yes) {choice} y = Softmax(w)"
    check(parse("(float[n, m] x) => (float[] y)", body), [floats(3, 1)], [floats(3, 2)])


def test_a_branch_that_cannot_work_is_an_error_only_when_it_is_taken():
    model = parse(
        "(float[n, m] x) => (float[] y)", f"{SQUEEZE_IF_ONE} y = Transpose<perm = [1, 0]>(z)"
    )
    compiled = check(model, [floats(3, 2)])
    with pytest.raises(InputError, match="cannot work: Transpose at y"):
        compiled(floats(3, 1))
    body = f"y = If(c) {branches('r = Neg(x)', 'r = MatMul(x, x)')}"
    compiled = anyshape.compile(parse("(bool c, float[2, 3] x) => (float[] y)", body))
    assert_agrees(compiled(True, floats(2, 3)), -floats(2, 3))
    with pytest.raises(InputError, match="cannot multiply"):
        compiled(False, floats(2, 3))


def test_nested_branches_beside_ones_that_cannot_work_are_each_built_once():
    body = "y0 = Neg(x)"
    for i in range(28):
        otherwise = f"else_branch = e () => (z{i}) {{ z{i} = MatMul(x, x) }}"
        body = f"y{i + 1} = If(c)<then_branch = t () => (y{i}) {{ {body} }}, {otherwise}>"
    model = parse("(bool c, float[2, 3] x) => (float[] y28)", body)
    assert op_names(model).count("neg") == 1
    compiled = anyshape.compile(model)
    assert_agrees(compiled(True, floats(2, 3)), -floats(2, 3))
    with pytest.raises(InputError, match="cannot multiply"):
        compiled(False, floats(2, 3))


def test_an_if_inside_a_branch_whose_own_branches_give_different_types():
    inner = branches("r = Neg(x)", "r = Shape(x)").replace(" r", " q")
    body = f"y = If(c) {branches(f'r = If(d) {inner}', 'r = Abs(x)')}"
    compiled = anyshape.compile(parse("(bool c, bool d, float[n] x) => (float[] y)", body))
    assert compiled(False, True, np.float32([-2])).tolist() == [2]
    with pytest.raises(InputError, match="different numbers or types"):
        compiled(True, True, np.float32([-2]))


def test_a_loop_body_as_old_exporters_write_it():
    """Its turn is a vector, and its initializer is listed as an input."""
    body = """y = Loop(m, , x) <body = b (int64[1] i, bool[1] c, int64[?] seen, int64[1] w = {9})
        => (bool[1] again, int64[?] more) {
        again = Identity(c) more = Concat<axis = 0>(seen, i, w) }>"""
    compiled = anyshape.compile(parse("(int64 m, int64[n] x) => (int64[?] y)", body))
    assert compiled(2, np.array([5])).tolist() == [5, 0, 9, 1, 9]


def test_a_branch_that_is_never_taken_is_not_read():
    body = f"s = Shape(x) c = Less(s, zero) y = If(c) {branches('r = local.No(x)', 'r = Neg(x)')}"
    assert "if" not in op_names(parse("(float[n] x) => (float[] y)", body))
    model = parse("(float[n, m] x) => (float[] y)", f"{SQUEEZE_IF_ONE} y = Neg(z)")
    assert "if" not in op_names(model, dims={"m": 4})
    check(model, [floats(3, 4)], dims={"m": 4})


def test_a_model_whose_branches_both_fail_is_refused():
    body = f"y = If(c) {branches('r = MatMul(x, x)', 'r = Squeeze(x, one)')}"
    with pytest.raises(CompileError, match="cannot squeeze"):
        anyshape.compile(parse("(bool c, float[2, 3] x) => (float[] y)", body))


def test_a_counted_loop_grows_a_carried_value_and_stacks_rows():
    body = """y0, y1, y2, y3 = Loop(trips, "", x) <body = b (int64 i, bool c, float[] v)
        => (bool go, float[] longer, float[] row, int64[] turn, float[] part) {
        go = Identity(c) row = Gather(x, i) turn = Identity(i)
        at = Unsqueeze(i, zero) next = Add(at, one) part = Slice(x, at, next)
        longer = Concat<axis = 0>(v, part) }>"""
    outputs = "(float[] y0, float[] y1, int64[] y2, float[] y3)"
    model = parse(f"(int64 trips, float[n, m] x) => {outputs}", body)
    compiled = check(model, (1, floats(2, 3)), (4, floats(4, 1)), (3, floats(5, 0)))
    for trips in (0, -2):
        same, rows, turns, _ = compiled(trips, floats(2, 3))
        assert_agrees(same, floats(2, 3))
        assert (rows.shape, turns.shape) == ((0, 3), (0,))
    with pytest.raises(InputError):
        compiled(3, floats(2, 3))


@pytest.mark.parametrize("most", ["trips", '""'])
def test_a_while_loop_stacks_more_rows_than_it_first_has_room_for(most):
    body = f"""y0, y1 = Loop({most}, start, x) <body = b (int64 i, bool c, float[] v)
        => (bool go, float[] sum, float[] row) {{
        sum = Add(v, x) row = Neg(v) go = Less(i, last) }}>"""
    inputs = "(int64 trips, bool start, int64 last, float[n] x)"
    model = parse(f"{inputs} => (float[] y0, float[] y1)", body)
    runs = [(99, True, last, floats(3)) for last in (0, 15, 16, 70, 200)]
    compiled = check(model, *runs, (2**63 - 1, True, 3, floats(0)))
    assert compiled(9, False, 5, floats(3))[1].shape == (0, 3)


def test_rows_whose_shape_only_the_body_knows_must_not_change():
    body = """y = Loop(trips, "") <body = b (int64 i, bool c) => (bool go, int64[] row) {
        go = Identity(c) line = Gather(x, i) row = NonZero(line) }>"""
    model = parse("(int64 trips, bool[n, m] x) => (int64[] y)", body)
    x = np.array([[1, 0, 1], [0, 1, 1], [0, 0, 1]], bool)
    compiled = check(model, (1, x), (2, x))
    with pytest.raises(InputError, match="changes between iterations"):
        compiled(3, x)


def test_nested_loops_with_a_branch():
    choice = branches("r = Concat<axis = 0>(u, x)", "r = Neg(u)")
    body = f"""y = Loop(trips, "", x) <body = b (int64 i, bool c, float[] v) => (bool go, float[] w)
        {{ go = Identity(c)
        w = Loop(i, "", v) <body = b (int64 j, bool d, float[] u) => (bool on, float[] z) {{
            on = Identity(d) is = Equal(j, second) z = If(is) {choice} }}> }}>"""
    check(
        parse("(int64 trips, float[n] x) => (float[] y)", body),
        *((n, floats(2)) for n in (0, 1, 5)),
    )


def test_scan_along_any_axis_in_either_direction():
    body = """y0, y1, y2 = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
        scan_input_directions = [0, 1], scan_output_axes = [0, -1], scan_output_directions = [1, 0],
        body = f (float[] v, float[] p, float[] q) => (float[] w, float[] r, float[] t) {
        r = Mul(p, q) w = Add(v, r) t = Neg(w) }>"""
    inputs = "(float[n] s, float[n, k] a, float[j, n] b)"
    model = parse(f"{inputs} => (float[] y0, float[] y1, float[] y2)", body)
    compiled = check(model, *((floats(n), floats(n, k), floats(k, n)) for n, k in [(3, 5), (1, 1)]))
    assert [y.shape for y in compiled(floats(3), floats(3, 0), floats(0, 3))] == [
        (3,),
        (0, 3),
        (3, 0),
    ]
    with pytest.raises(InputError, match="differ in length"):
        compiled(floats(3), floats(3, 2), floats(4, 3))


def function(name, signature, body, more=""):
    header = f'<domain: "local", opset_import: ["" : 18, "local" : 1]{more}>'
    return f"{header} {name} {signature} {{ {body} }}"


def test_local_functions_with_attributes_defaults_overloads_and_absent_inputs():
    functions = [
        function(
            "Leak", "<slope: float = 0.5> (p) => (q)", "q = LeakyRelu<alpha: float = @slope>(p)"
        ),
        function("Leak", "(p) => (q)", "q = Abs(p)", ', overload: "abs"'),
        function(
            "Both",
            "<by> (p, low, c) => (q, u)",
            "q = Clip(p, low) u = If(c) "
            + branches("r = local.Leak<slope: float = @by>(p)", "r = Neg(p)"),
        ),
    ]
    body = """y0, y1 = local.Both<by = 0.25>(x, "", c) low = Constant<value_float = 0.0>()
        y2, y3 = local.Both(x, low, c) y4 = local.Leak:abs(x)"""
    outputs = ", ".join(f"float[] y{i}" for i in range(5))
    model = parse(f"(float[n] x, bool c) => ({outputs})", body, " ".join(functions))
    results = anyshape.compile(model)(np.float32([-4, 2]), True)
    assert [y.tolist() for y in results] == [[-4, 2], [-1, 2], [0, 2], [-2, 2], [4, 2]]


def test_a_recursive_function_is_refused():
    functions = function("A", "(p) => (q)", "q = local.B(p)") + function(
        "B", "(p) => (q)", "q = local.A(p)"
    )
    with pytest.raises(CompileError, match="A at y/q/q: the function calls itself"):
        anyshape.compile(parse("(float[n] x) => (float[] y)", "y = local.A(x)", functions))


def test_grouped_causal_attention_with_rotary_embeddings_comes_from_function_bodies():
    inputs = """(float[b, s, 32] q, float[b, s, 16] k, float[b, 2, p, 8] past, bool[s, t] mask,
        float[b, s, 4] cos, float[b, s, 4] sin)"""
    body = """r = RotaryEmbedding<num_heads = 4>(q, cos, sin)
        y0, y1, y2 = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>
        (r, k, k, mask, past, past)"""
    model = parse(f"{inputs} => (float[] y0, float[] y1, float[] y2)", body, opset=24)
    runs = []
    for b, s, p in [(2, 3, 0), (1, 1, 5), (1, 4, 2)]:
        mask, angles = floats(s, p + s) > -0.5, floats(b, s, 4)
        mask[1:2] = False
        runs.append((floats(b, s, 32), floats(b, s, 16), floats(b, 2, p, 8), mask, angles, -angles))
    check(model, *runs, oracle=onnx.reference.ReferenceEvaluator)
    (softmax,) = (op for op in import_model(model).walk() if op.name == "relax.softmax")
    assert [use.operation.name for use in softmax.result.uses] == ["relax.matmul"]
