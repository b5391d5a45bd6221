"""Sequences and optionals inside a graph, against ONNX Runtime."""

import itertools
import random
import re

import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees, floats
from tests.helpers.gpu_support import gpu_of
from tests.helpers.onnx_models import check_onnx, compare_onnx, onnx_model, reference

import anyshape
from anyshape import CompileError, InputError

_numbers = itertools.count()


def loop(result, trips, initial, body):
    """Carries one sequence, which `body` takes as `IN` and gives as `OUT`, at iteration `I`."""
    n = next(_numbers)
    body = re.sub(r"\b(IN|OUT|I)\b", rf"\g<1>{n}", body)
    return f"""{result} = Loop({trips}, "", {initial}) <body = b (int64 I{n}, bool c{n}, IN{n})
        => (d{n}, OUT{n}) {{ d{n} = Identity(c{n}) {body} }}>"""


def choice(result, condition, then, otherwise):
    """Each branch gives `R`."""
    a, b = (f"R{next(_numbers)}" for _ in range(2))
    then, otherwise = re.sub(r"\bR\b", a, then), re.sub(r"\bR\b", b, otherwise)
    return f"""{result} = If({condition}) <then_branch = t () => ({a}) {{ {then} }},
        else_branch = e () => ({b}) {{ {otherwise} }}>"""


def model_of(inputs, body):
    """`first`, `last`, `one` and `two` are scalars, and `n` is the length of `x`."""
    return onnx_model(
        inputs,
        f"""first = Identity(#0) last = Identity(#-1) one = Identity(#1) two = Identity(#2)
        shape = Shape(x) n = Gather(shape, first) {body}""",
    )


def agrees_or_both_refuse(model, all_feeds, **options):
    """Gives how many of the calls had results."""
    compiled, oracle = anyshape.compile(model, threads=1, **options), reference(model)
    agreed = 0
    for feeds in all_feeds:
        feeds = {name: x if x is None else np.asarray(x) for name, x in feeds.items()}
        try:
            expected = oracle.run(None, feeds)
        except Exception:
            with pytest.raises(InputError):
                compiled.run(None, feeds)
            continue
        for got, want in zip(compiled.run(None, feeds), expected, strict=True):
            assert_agrees(got, want, 1e-5, str(feeds))
        agreed += 1
    return agreed


def sizes(*pairs):
    return [{"n": n, "m": m} for n, m in pairs]


def test_a_fixed_sequence_leaves_no_trace():
    body = """w = Neg(x) a = SequenceConstruct(x, w) v = Concat<axis = 1>(x, w)
    b = SequenceInsert(a, v, last) c = SequenceErase(b, first) d = Identity(c)
    e = SequenceInsert(d, x) f = SequenceErase(e) y0 = ConcatFromSequence<axis = -1>(e)
    y1 = SequenceAt(f, last) y2 = SequenceLength(b)
    y3 = ConcatFromSequence<axis = -1, new_axis = 1>(a)"""
    model = model_of("float[n, m] x", body)
    compiled = check_onnx(model, sizes((2, 3), (1, 1), (0, 2), (2, 0)))
    assert compiled.outputs[0].shape == ("n", "m * 4")
    assert "relax.if" not in str(anyshape.lower(model, stop_at="relax"))


def test_splits():
    body = """a = SplitToSequence<keepdims = 0>(x) b = SplitToSequence<axis = -1>(x)
    c = SplitToSequence(x, k) d = SplitToSequence<axis = 1, keepdims = 0>(x, parts)
    e = SplitToSequence<keepdims = 0>(x, one) f = SplitToSequence(x, two)"""
    for name in "abcdef":
        body += f" y{name}0 = SequenceLength({name}) y{name}1 = SequenceAt({name}, at)"
    body += """ y0 = ConcatFromSequence<axis = 0>(a) y1 = ConcatFromSequence<axis = 0>(b)
    y2 = ConcatFromSequence<axis = 1, new_axis = 1>(e) y3 = ConcatFromSequence<axis = 1>(d)"""
    model = model_of("float[n, m] x, int32 k, int64[p] parts, int64 at", body)
    runs = [
        ((5, 3), 2, [1, 0, 2], 1),
        ((5, 3), 3, [1, 0, 2], -1),
        ((1, 1), 4, [1], 0),
        ((6, 4), 3, [3, 1], -2),
        ((5, 3), 2, [1, 0, 2], 3),
        ((5, 3), 2, [1, 0, 2], -4),
        ((5, 3), 2, [1, 1], 0),
        ((5, 3), 2, [4, -1], 0),
        ((5, 3), 0, [3], 0),
        ((0, 3), 1, [3], 0),
    ]
    feeds = [{"x": floats(*s), "k": np.int32(k), "parts": p, "at": at} for s, k, p, at in runs]
    assert agrees_or_both_refuse(model, feeds) == 4


def test_splits_of_nothing():
    body = """a = SplitToSequence(x, two) y0 = SequenceLength(a)
    b = SequenceInsert(a, x) y1 = ConcatFromSequence<axis = 0>(b)"""
    check_onnx(model_of("float[n, m] x", body), sizes((0, 2), (3, 0), (1, 1), (70, 2)))


def test_a_split_other_than_1_overrules_keepdims():
    """ONNX says so, whereas ONNX Runtime fails."""
    model = model_of(
        "float[n] x", "a = SplitToSequence<keepdims = 0>(x, two) y = SequenceAt(a, last)"
    )
    assert_agrees(anyshape.compile(model)(floats(4)), floats(4)[2:])


def test_positions_that_arrive_at_run_time():
    body = """w = Concat<axis = 1>(x, x) v = Neg(x) a = SequenceConstruct(x, w, v)
    y0 = SequenceAt(a, j) u = Concat<axis = 1>(v, w) b = SequenceInsert(a, u, i)
    c = SequenceErase(b, j) y1 = ConcatFromSequence<axis = 1>(c) y2 = SequenceAt(c, j)"""
    model = model_of("float[n, m] x, int64 i, int32 j", body)
    cases = itertools.product([(2, 3), (1, 1), (0, 1), (2, 0)], range(-4, 5), range(-4, 4))
    feeds = [{"x": floats(*shape), "i": i, "j": np.int32(j)} for shape, i, j in cases]
    assert agrees_or_both_refuse(model, feeds) == 4 * 7 * 6


def running_sums():
    """Appends to a list where a row is positive, and reads the list's last element to do so."""
    append = "p = SequenceAt(IN, last) q = Add(p, row) R = SequenceInsert(IN, q)"
    test = "row = Gather(x, I) s = ReduceSum<keepdims = 0>(row) z = Sub(s, s) go = Greater(s, z)"
    step = f"{test} {choice('OUT', 'go', append, 'R = Identity(IN)')}"
    body = f"""h = ReduceSum<keepdims = 0>(x, [0]) a = SequenceConstruct(h)
    {loop("b", "n", "a", step)} y = ConcatFromSequence<axis = 1, new_axis = 1>(b)"""
    return model_of("float[n, m] x", body)


def test_a_loop_appends_in_place_even_in_a_branch():
    check_onnx(running_sums(), sizes((40, 3), (1, 1), (0, 2), (2, 0)), tolerance=1e-4)
    lowered = str(anyshape.lower(running_sums(), stop_at="shape_heap"))
    calls = re.findall(r"call_dps @(append\w*)", lowered.partition("relax.loop")[2])
    assert len(calls) == 2
    assert all("in_place" in name for name in calls)


def test_sequences_on_the_emulated_gpu():
    with gpu_of("emulator"):
        check_onnx(running_sums(), sizes((9, 3), (0, 2)), tolerance=1e-4, target="cuda")


def test_a_sequence_that_a_loop_has_appended_to_keeps_its_elements():
    """Both loops start from one sequence that has room to spare."""
    row = "r = Gather(x, I) OUT = SequenceInsert(IN, r)"
    negated = "r = Gather(x, I) q = Neg(r) OUT = SequenceInsert(IN, q)"
    body = f"""a = SequenceEmpty() {loop("b", "n", "a", row)} {loop("c", "one", "b", row)}
    {loop("d", "one", "b", negated)}"""
    body += "".join(f" y{name} = ConcatFromSequence<axis = 0>({name})" for name in "bcd")
    check_onnx(model_of("float[n, m] x", body), sizes((3, 2), (1, 1), (2, 0)))


def test_repeat_interleave_as_torch_exports_it():
    step = """r = SequenceAt(each, I) p = SequenceAt(rows, I) to = Concat<axis = 0>(unit, r, unit)
    e = Expand(p, to) OUT = SequenceInsert(IN, e)"""
    body = f"""unit = Identity([1]) count = Shape(repeats)
    ones = ConstantOfShape<value = int64[1] {{1}}>(count) each = SplitToSequence(repeats, ones)
    rows = SplitToSequence<axis = 1>(x, ones) t = Gather(shape, one) a = SequenceEmpty()
    {loop("b", "t", "a", step)} y = ConcatFromSequence<axis = 1>(b)"""
    model = model_of("float[n, t, m] x, int64[t] repeats", body)
    runs = [((2, 4, 3), [0, 3, 0, 2]), ((1, 1, 1), [1]), ((0, 2, 2), [1, 2]), ((2, 1, 2), [0])]
    feeds = [{"x": floats(*shape), "repeats": repeats} for shape, repeats in runs]
    assert agrees_or_both_refuse(model, [*feeds, {"x": floats(2, 2, 2), "repeats": [1]}]) == 4


@pytest.mark.slow
def test_elements_of_different_ranks():
    branches = "R = SequenceConstruct(x, s)", "R = SequenceConstruct(s, s, x)"
    body = f"""s = ReduceSum<keepdims = 0>(x) {choice("a", "c", *branches)}
    p = SequenceAt(a, at) y0 = Neg(p) b = SequenceErase(a, at)
    y1 = ConcatFromSequence<axis = 0, new_axis = 1>(b)"""
    model = model_of("float[n, m] x, bool c, int64 at", body)
    cases = itertools.product([True, False], range(3))
    feeds = [{"x": floats(2, 3), "c": c, "at": at} for c, at in cases]
    assert agrees_or_both_refuse(model, feeds) == 3


def test_sequence_map():
    graph = onnx.parser.parse_graph(
        """g (float[] p, float[] q, float[] w) => (float[] r, int64[] s)
        { t = Mul(p, q) r = Add(t, w) s = Shape(p) }"""
    )
    body = """a = SplitToSequence(x, two) v = Neg(x) b = SplitToSequence(v, two)
    c, d = SequenceMap(a, b, bias) y0 = SequenceLength(d)
    e = SequenceInsert(c, x) y1 = ConcatFromSequence<axis = 0>(e)
    f = SequenceInsert(d, shape) y2 = ConcatFromSequence<axis = 0, new_axis = 1>(f)
    g = SequenceConstruct(x, bias) h, i = SequenceMap(g, g, bias) y3 = SequenceAt(h, last)
    """
    model = model_of("float[n, m] x, float[m] bias", body)
    for node in (node for node in model.graph.node if node.op_type == "SequenceMap"):
        node.attribute.append(onnx.helper.make_attribute("body", graph))
    check_onnx(model, sizes((5, 3), (1, 1), (0, 2), (2, 0)))


def test_halves_and_booleans():
    step = "r = Gather(x, I) q = Add(r, r) OUT = SequenceInsert(IN, q)"
    body = f"""a = SequenceEmpty<dtype = 10>() {loop("b", "n", "a", step)}
    y0 = ConcatFromSequence<axis = 0>(b) p = IsNaN(x) c = SequenceConstruct(p, p)
    d = SequenceErase(c, one) y1 = ConcatFromSequence<axis = 1>(d)"""
    check_onnx(model_of("float16[n, m] x", body), sizes((3, 2), (1, 1)))


def test_an_optional_that_a_loop_fills():
    decayed = "p = OptionalGetElement(IN) q = Add(p, p) R = Add(q, row)"
    step = f"""row = Gather(x, I) has = OptionalHasElement(IN)
    {choice("h", "has", decayed, "R = Identity(row)")} OUT = Optional(h)"""
    optional = "R = Optional(s)", "R = Identity(none)"
    length = "u = OptionalGetElement(o) R = SequenceLength(u)"
    body = f"""a = Optional<type = float[m]>() {loop("b", "n", "a", step)}
    y0 = OptionalHasElement(b) y1 = OptionalHasElement(x) y2 = OptionalHasElement()
    {choice("y3", "y0", "R = OptionalGetElement(b)", "R = ReduceSum<keepdims = 0>(x, axes)")}
    none = Optional<type = seq(float[1, m])>() axes = Identity([0])
    s = SplitToSequence(x) {choice("o", "y0", *optional)}
    y4 = OptionalHasElement(o) {choice("y5", "y4", length, "R = Identity(last)")}"""
    model = model_of("float[n, m] x", body)
    check_onnx(model, sizes((4, 3), (1, 1), (0, 2), (2, 0)))


def test_an_optional_input_is_given_absent_or_none(tmp_path):
    added = "b = OptionalGetElement(bias) R = Add(x, b)"
    body = f"has = OptionalHasElement(bias) {choice('y', 'has', added, 'R = Neg(x)')}"
    source = model_of("optional(float[m, 2]) bias, float[n, m, 2] x", body)
    x, bias = floats(3, 4, 2), floats(4, 2)
    feeds = [{"x": x, "bias": bias}, {"x": x}, {"x": x, "bias": None}, {"x": x[:, :0]}]
    model = compare_onnx(source, feeds)
    model.save(tmp_path / "model.anyshape")
    loaded = anyshape.load(tmp_path / "model.anyshape")
    assert [port.name for port in loaded.inputs] == ["bias", "x"]
    assert_agrees(loaded(bias, x), x + bias)
    assert_agrees(loaded(None, x), -x)
    assert_agrees(loaded(x=x), -x)
    with pytest.raises(InputError, match="missing x"):
        loaded(bias)


def test_an_optional_input_that_is_always_read():
    model = anyshape.compile(onnx_model("optional(float[2]) x", "y = OptionalGetElement(x)"))
    assert_agrees(model(floats(2)), floats(2))
    with pytest.raises(InputError, match="y: the optional is empty"):
        model()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(a)", "Relu at y: a is a sequence, not a tensor"),
        ("y = SequenceLength(x)", "its first input is a tensor, not a sequence"),
        ("y = SequenceAt(a, two)", "SequenceAt at y: the position is out of range"),
        ("b = SequenceInsert(a, n) y = SequenceLength(b)", "a sequence of f32 cannot hold i64"),
        ("b = SequenceEmpty() y = ConcatFromSequence<axis = 0>(b)", "the sequence is empty"),
        ("y = Identity(a)", "the type sequence at output y: join it with ConcatFromSequence"),
        ("y = Reshape(x, x2)", r"not int64\[1, 2\]"),
    ],
)
def test_errors(body, message):
    start = "a = SequenceConstruct(x, x) x2 = Unsqueeze(shape, [0])"
    with pytest.raises(CompileError, match=message):
        anyshape.compile(model_of("float[n, m] x", f"{start} {body}"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_tests_that_come_with_onnx():
    from onnx.backend.test.loader import load_model_tests

    def is_wanted(graph):
        takes = (item.type.optional_type.elem_type for item in graph.input)
        inputs = zip((item.type for item in graph.input), takes, strict=True)
        return (
            any(re.match("Optional|.*Sequence$|Sequence", node.op_type) for node in graph.node)
            and all(a.HasField("tensor_type") or b.HasField("tensor_type") for a, b in inputs)
            and all(item.type.HasField("tensor_type") for item in graph.output)
        )

    tests = [test for kind in ("node", "simple") for test in load_model_tests(kind=kind)]
    wanted = [test for test in tests if test.model and is_wanted(test.model.graph)]
    assert len(wanted) > 8
    for test in wanted:
        model = anyshape.compile(test.model)
        for inputs, outputs in test.data_sets:
            feeds = dict(zip((item.name for item in test.model.graph.input), inputs, strict=False))
            for got, want in zip(model.run(None, feeds), outputs, strict=True):
                assert_agrees(got, np.asarray(want), 1e-6, test.name)


def random_steps(choices, source, result, depth):
    """Makes `result` of the sequence `source`. No step leaves it empty."""
    n = next(_numbers)
    if depth and choices.random() < 0.7:
        if choices.random() < 0.5:
            trips = choices.choice(["n", "two"])
            return loop(result, trips, source, random_steps(choices, "IN", "OUT", depth - 1))
        branches = (random_steps(choices, source, "R", depth - 1) for _ in range(2))
        test = f"l{n} = SequenceLength({source}) m{n} = Mod(l{n}, two) g{n} = Equal(m{n}, one)"
        return f"{test} {choice(result, f'g{n}', *branches)}"
    position = choices.choice([", first", ", last", ", at"])
    made = choices.choice([f"Neg(p{n})", f"Add(p{n}, p{n})", "Identity(x)"])
    where = choices.choice(["", "", "", position])
    text = f"p{n} = SequenceAt({source}{position}) q{n} = {made}"
    text += f" s{n} = SequenceInsert({source}, q{n}{where})"
    endings = [f"Identity(s{n})", f"SequenceErase(s{n})", f"SequenceErase(s{n}{position})"]
    if choices.random() < 0.3:
        return f"{text} {random_steps(choices, f's{n}', result, depth)}"
    return f"{text} {result} = {choices.choice([endings[0], *endings])}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    choices = random.Random(seed)
    start = choices.choice(["SequenceConstruct(x)", "SplitToSequence<axis = 1>(x, two)"])
    body = f"""a = {start} {random_steps(choices, "a", "b", 2)} {random_steps(choices, "b", "c", 1)}
    y0 = ConcatFromSequence<axis = 1>(b) y1 = ConcatFromSequence<axis = 1>(c)"""
    cases = itertools.product([(3, 5), (1, 1), (0, 3), (6, 2)], [0, -1])
    feeds = [{"x": floats(*shape), "at": at} for shape, at in cases]
    assert agrees_or_both_refuse(model_of("float[n, m] x, int64 at", body), feeds) == len(feeds)
