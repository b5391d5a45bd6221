"""The importer's evaluation of shape subgraphs."""

import random

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees, grid
from tests.helpers.onnx_models import check_onnx, compare_onnx, feeds_for, onnx_model, reference

import anyshape
from anyshape.dialects import relax
from anyshape.frontend.onnx import import_model

COMPARISONS = ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]


def op_names(model):
    return [op.name for op in import_model(model).walk() if op.results]


def random_arithmetic(seed):
    """Nodes that start from `s`, a vector of three sizes, and each give such a vector."""
    rng, names, lines = random.Random(seed), ["s"], []

    def numbers(low, high):
        return str([rng.randint(low, high) for _ in range(3)])

    for i in range(14):
        a, b = rng.choice(names[-3:]), rng.choice([*names, numbers(-5, 5)])
        start, stop, step = rng.randint(-5, 5), rng.randint(-5, 5), rng.choice([1, 2, -1, -2])
        divisors = rng.choice([numbers(1, 4), numbers(1, 4), numbers(-4, -1)])
        lines.append(
            rng.choice(
                [
                    *(f"y{i} = {op}({a}, {b})" for op in ("Add", "Sub", "Max", "Min")),
                    f"y{i} = Mul({a}, {rng.choice(['s', numbers(-3, 3)])})",
                    f"y{i} = Neg({a})",
                    f"y{i} = Div({a}, {divisors})",
                    f"t{i} = Max({b}, #1) y{i} = Div({a}, t{i})",
                    f"t{i} = Equal({a}, {rng.choice([b, '#-1'])}) y{i} = Where(t{i}, {b}, s)",
                    f"y{i} = Gather({a}, {numbers(-3, 2)})",
                    f"y{i} = Mod({a}, {divisors})",
                    f"y{i} = Mod<fmod = 1>({a}, {divisors})",
                    f"y{i} = Abs({a})",
                    f"t{i} = {rng.choice(COMPARISONS)}({a}, {b}) u{i} = Not(t{i})"
                    f" v{i} = Cast<to = 9>({b})"
                    f" w{i} = {rng.choice(['And', 'Or', 'Xor'])}(u{i}, v{i})"
                    f" y{i} = Cast<to = 7>(w{i})",
                    f"t{i} = Reduce{rng.choice(['Sum', 'Max', 'Min'])}({a}) y{i} = Sub(t{i}, {b})",
                    f"t{i} = ReduceProd<keepdims = 0>(s) y{i} = Add(t{i}, {a})",
                    f"t{i} = Cast<to = {rng.choice([2, 3, 6])}>({a}) u{i} = Add(t{i}, t{i})"
                    f" y{i} = Cast<to = 7>(u{i})",
                    f"t{i} = Reshape([2, -3], [2, 1]) u{i} = Slice({b}, [1], [3])"
                    f" y{i} = ScatterND({a}, t{i}, u{i})",
                    f"t{i}, u{i} = Split({a}, [1, 2]) v{i} = Tile(t{i}, [2]) w{i} = Add(u{i}, v{i})"
                    f" y{i} = Concat<axis = 0>(w{i}, t{i})",
                    f"t{i} = Slice({a}, [{start}], [{stop}], [0], [{step}])"
                    f" u{i} = Concat<axis = 0>(t{i}, {b}) y{i} = Slice(u{i}, [0], [3])",
                    f"t{i} = Unsqueeze({a}, [1]) u{i} = Expand(t{i}, [3, 2]) v{i} = Transpose(u{i})"
                    f" w{i} = Reshape(v{i}, [3, -1]) y{i} = Gather<axis = 1>(w{i}, #1)",
                ]
            )
        )
        names.append(f"y{i}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", (1, 3, 5))
def test_arithmetic_on_sizes_agrees_with_the_ops_at_run_time(seed):
    body = random_arithmetic(seed)
    evaluated = onnx_model("bool[n, m, k] x", f"s = Shape(x) {body}")
    computed = onnx_model("int64[3] s", body)
    assert any(isinstance(op, relax.SizesOp) for op in import_model(evaluated).walk())
    from_shape, from_values = anyshape.compile(evaluated), anyshape.compile(computed)
    oracle = reference(computed)
    for sizes in grid(n=(0, 1, 2, 7), m=(0, 1, 4), k=(0, 1, 3, 11)):
        s = np.array(list(sizes.values()))
        results = from_shape(np.zeros(s, bool)), from_values(s), oracle.run(None, {"s": s})
        for by_importer, at_run_time, want in zip(*results, strict=True):
            assert_agrees(by_importer, want, what=body)
            assert_agrees(at_run_time, want, what=body)


def test_a_shape_subgraph_leaves_no_ops_behind():
    """PyTorch's export of `x.expand(n, -1, -1)`, then of splitting the last axis into heads."""
    model = onnx_model(
        "float[1, m, 6] x, float[n] z",
        """n = Shape(z) wanted = Concat<axis = 0>(n, [-1, -1]) rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank) minus = Mul(ones, #-1)
        kept = Equal(wanted, minus) target = Where(kept, ones, wanted) wide = Expand(x, target)
        s = Shape(wide) front = Slice(s, [0], [-1]) width = Gather(s, [-1]) head = Div(width, #2)
        split = Concat<axis = 0>(front, [2], head) y = Reshape(wide, split)""",
    )
    assert op_names(model) == ["relax.expand", "relax.reshape"]
    check_onnx(model, grid(n=(0, 1, 3), m=(0, 1, 5)))


def empty(size):
    """It has a huge size, and takes no memory."""
    return {"x": np.zeros((size, 0), bool)}


def sizes_made_by(recipes):
    """Each recipe gives `u` from `s`, which is `[n]`, or `f`, its float. `u` becomes a size."""
    body = "s = Shape<end = 1>(x) f = Cast<to = 1>(s) three = Constant<value_float = 3.0>()"
    body += " half = Constant<value_float = 0.5>() "
    ending = " n{0} = Cast<to = 7>(u{0}) z{0} = Concat<axis = 0>(n{0}, [0])"
    ending += " y{0} = ConstantOfShape(z{0}) "
    body += "".join((recipe + ending).format(i) for i, recipe in enumerate(recipes))
    return onnx_model("bool[n, 0] x", body)


def test_a_size_that_a_float_rounds_is_rounded():
    model = sizes_made_by(
        [
            "u{0} = Identity(f)",
            "t{0} = Div(f, three) u{0} = Ceil(t{0})",
            "t{0} = Mul(f, half) u{0} = Floor(t{0})",
            "t{0} = Sub(half, f) v{0} = Div(t{0}, three) w{0} = Floor(v{0}) u{0} = Add(w{0}, f)",
            "t{0} = Sub(half, f) v{0} = Cast<to = 7>(t{0}) u{0} = Neg(v{0})",
            "t{0} = Add(f, three) v{0} = Sub(t{0}, three) u{0} = Identity(v{0})",
            "t{0} = Cast<to = 7>(f) v{0} = Sub(t{0}, s) u{0} = Add(v{0}, #1000)",
            "t{0} = Cast<to = 11>(s) u{0} = Add(t{0}, t{0})",
        ]
    )
    compare_onnx(model, map(empty, [*range(8), *range(2**24 - 2, 2**24 + 8), 2**33 + 513]))


def test_a_size_that_int32_wraps_is_wrapped():
    model = sizes_made_by(
        [
            "c{0} = Cast<to = 6>(s) u{0} = Abs(c{0})",
            "c{0} = Cast<to = 12>(s) u{0} = Add(c{0}, c{0})",
            "t{0} = Mul(s, #768) c{0} = Cast<to = 6>(t{0}) w{0} = Cast<to = 7>(c{0})"
            " u{0} = Mod(w{0}, #1000)",
            "c{0} = Cast<to = 6>(s) w{0} = Cast<to = 7>(c{0}) t{0} = Slice(x, [0], w{0})"
            " u{0} = Shape<end = 1>(t{0})",
        ]
    )
    compare_onnx(model, map(empty, [0, 1, 5, 2**22, 2**31 - 1, 2**31 + 5, 2**32 + 7]))


def test_padding_to_a_multiple_that_is_worked_out_in_floats():
    """torch's export of `pad(x, (0, ceil(n / 1024) * 1024 - n))`."""
    body = """s = Shape(x) f = Cast<to = 1>(s) k = Constant<value_float = 1024.0>()
    q = Div(f, k) c = Ceil(q) frames = Cast<to = 7>(c) full = Mul(frames, #1024) p = Sub(full, s)
    pads = Concat<axis = 0>([0], p) padded = Pad(x, pads) y = Reshape(padded, [-1, 1024])"""
    model = onnx_model("uint8[n] x", body)
    sizes = (1, 1024, 3000, 2**24 + 1, 2**24 + 3)
    compare_onnx(model, ({"x": np.full(n, 7, np.uint8)} for n in sizes))
    assert op_names(model).count("relax.call_packed") == 1


def test_a_size_that_comes_back_from_another_type_needs_no_broadcast():
    """torch's `x * arange(n, dtype=float)`, and TensorFlow's `x * ones(shape(x))`."""
    body = """s = Shape(x) f = Cast<to = 1>(s) one = Constant<value_float = 1.0>()
    zero = Constant<value_float = 0.0>() r = Range(zero, f, one) y0 = Mul(x, r)
    c = Cast<to = 6>(s) w = Cast<to = 7>(c) e = Expand(one, w) y1 = Mul(e, x)"""
    compiled = check_onnx(onnx_model("float[n] x", body), grid(n=(0, 1, 5)))
    assert [port.shape for port in compiled.outputs] == [("n",), ("n",)]


def test_a_bounded_size_passes_through_a_float_without_a_kernel():
    body = """s = Shape(x) m = Min(s, #512) f = Cast<to = 1>(m) k = Constant<value_float = 3.0>()
    q = Div(f, k) c = Ceil(q) t = Cast<to = 7>(c) y = ConstantOfShape(t)"""
    model = onnx_model("bool[n] x", body)
    assert op_names(model) == ["relax.constant", "relax.expand"]
    check_onnx(model, grid(n=(0, 1, 4, 600)))


def test_a_size_that_a_float_rounds_is_rounded_when_it_is_only_data():
    model = onnx_model("bool[n] x", "s = Shape(x) f = Cast<to = 1>(s) y = Cast<to = 7>(f)")
    assert anyshape.compile(model)(np.zeros(2**24 + 1, bool)).tolist() == [2**24]


def test_a_size_that_an_integer_type_wraps_is_wrapped():
    """Each recipe gives `t`, whose last bits become a size."""
    recipes = [
        *(f"c{{0}} = Cast<to = {code}>(d) t{{0}} = Cast<to = 7>(c{{0}})" for code in (2, 12, 13)),
        *(f"c{{0}} = Cast<to = {code}>(w) t{{0}} = Cast<to = 7>(c{{0}})" for code in (3, 4, 5)),
        "m{0} = Mul(s, #1103515245) c{0} = Cast<to = 6>(m{0}) t{0} = Cast<to = 7>(c{0})",
        f"t{{0}} = Mul(s, #{2**61 + 1})",
        f"c{{0}} = Less(d, #{2**63 - 1}) t{{0}} = Cast<to = 7>(c{{0}})",
        "c{0} = Cast<to = 13>(d) h{0} = Cast<to = 13>(s) m{0} = Min(c{0}, h{0})"
        " t{0} = Cast<to = 7>(m{0})",
    ]
    ending = " r{0} = Mod(t{0}, #7) y{0} = ConstantOfShape(r{0}) "
    body = "s = Shape(x) d = Sub(s, #3) w = Mul(s, #100) "
    body += "".join((recipe + ending).format(i) for i, recipe in enumerate(recipes))
    check_onnx(onnx_model("bool[n] x", body), grid(n=(0, 2, 3, 5, 300, 700)))


def test_shapes_that_are_worked_out_in_int32_stay_symbolic():
    """As TensorFlow's exports do it."""
    body = """part = Slice(x, [0], [2147483647], [1]) s = Shape(part) c = Cast<to = 6>(s)
    count = ReduceProd(c) wide = Cast<to = 7>(count) y = Reshape(part, wide)"""
    model = check_onnx(onnx_model("float[n, m, 768] x", body), grid(n=(1, 2), m=(1, 3)))
    assert model.outputs[0].shape == ("n * min(m, 2147483647) * 768",)


def test_a_mask_in_a_shape_that_is_worked_out_in_int32_needs_no_broadcast():
    body = """s = Shape(x) c = Cast<to = 6>(s) w = Cast<to = 7>(c) r = Reshape(mask, w)
    y = Add(r, x)"""
    model = onnx_model("float[n, m] x, float[k] mask", body)
    compiled = check_onnx(model, [{"n": 2, "m": 3, "k": 6}, {"n": 1, "m": 1, "k": 1}])
    assert compiled.outputs[0].shape == ("n", "m")


def test_a_target_that_another_tensor_s_size_gives_is_wrapped_and_rounded():
    body = """s = Shape<end = 1>(x) c = Cast<to = 6>(s) w = Cast<to = 7>(c)
    t0 = Concat<axis = 0>(w, [-1]) y0 = Reshape(z, t0)
    f = Cast<to = 1>(s) r = Cast<to = 7>(f) m = Mod(r, #4) t1 = Concat<axis = 0>(m, [-1])
    y1 = Reshape(z, t1)"""
    runs = (empty(n) | {"z": np.arange(12)} for n in (2, 3, 2**32, 2**32 + 3))
    compare_onnx(onnx_model("bool[n, 0] x, int64[k] z", body), runs)


def test_a_zero_in_another_tensor_s_shape_copies_a_size():
    model = onnx_model("float[n, m] x, float[a, b] z", "s = Shape(z) y = Reshape(x, s)")
    runs = [(2, 3, 3, 2), (2, 3, 0, 3), (2, 3, 0, 0), (0, 3, 0, 5), (0, 0, 4, 0), (3, 0, 0, 0)]
    check_onnx(model, [dict(zip("nmab", sizes, strict=True)) for sizes in runs])


def test_known_sizes_survive_beside_one_that_is_read_at_run_time():
    body = """s = Shape(x) u = Unsqueeze(k, [0]) a = Concat<axis = 0>(s, u)
    b = Concat<axis = 0>(u, s)
    y0 = ConstantOfShape(a) y1 = ConstantOfShape(b)"""
    model = anyshape.compile(onnx_model("float[n] x, int64 k", body))
    (n, k), (same, again) = (port.shape for port in model.outputs)
    assert (n, same, again) == ("n", k, "n")
    assert [y.shape for y in model(np.zeros(2, np.float32), 3)] == [(2, 3), (3, 2)]


def test_a_repeated_nonzero_has_one_size():
    model = onnx_model("bool[n] x", "a = NonZero(x) b = NonZero(x) y = Add(a, b)")
    assert op_names(model) == ["relax.nonzero", "relax.add"]


def test_a_minus_one_or_a_zero_that_sizes_give_has_its_meaning_in_a_reshape():
    body = """s = Shape<end = 1>(x) is_short = Less(s, #3) rest = Mod(s, #2)
    chosen = Where(is_short, [-1], s) t0 = Concat<axis = 0>(chosen, [2]) y0 = Reshape(x, t0)
    copied = Mul(rest, s) t1 = Concat<axis = 0>(copied, [2]) y1 = Reshape(x, t1)
    open = Sub(rest, #1) t2 = Concat<axis = 0>(open, [2]) y2 = Reshape(x, t2)"""
    check_onnx(onnx_model("float[n, 2] x", body), grid(n=(0, 1, 2, 4, 5)))


def test_a_reshape_that_splits_an_axis_stays_symbolic():
    body = """whole = Shape(x) heads = Shape(z)
    depth = Div(whole, heads) t0 = Concat<axis = 0>(heads, depth) y0 = Reshape(x, t0)
    frames = Div(whole, #4096) t1 = Concat<axis = 0>(frames, [4096]) y1 = Reshape(x, t1)"""
    model = check_onnx(onnx_model("float[n] x, float[h] z", body), [{"n": 8192, "h": 4}])
    shapes = [port.shape for port in model.outputs]
    assert shapes == [("h", "n floordiv h"), ("n floordiv 4096", 4096)]


def test_a_range_of_floats_is_counted_in_doubles():
    model = onnx_model("float start, float limit, float delta", "y = Range(start, limit, delta)")
    compiled, oracle = anyshape.compile(model), reference(model)
    for bounds in ((0.1, 1.1, 0.5), (0, 0.3, 0.1), (1.1, 0.1, -0.25)):
        arrays = (np.array(bound, np.float32) for bound in bounds)
        feeds = dict(zip(("start", "limit", "delta"), arrays, strict=True))
        assert_agrees(compiled.run(None, feeds)[0], oracle.run(None, feeds)[0], 1e-6)


def test_padding_to_a_multiple_divides_exactly():
    body = """s = Shape(x) r = Mod(s, #4) d = Sub(#4, r) p = Mod(d, #4) t = Add(s, p)
    c = ConstantOfShape(t) y = Reshape(c, [-1, 4])"""
    model = check_onnx(onnx_model("float[n] x", body), grid(n=range(1, 10)))
    assert model.outputs[0].shape == ("(n + 3) floordiv 4", 4)


def test_a_window_count_that_the_model_works_out_again_is_the_same_size():
    body = """p = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(x)
    s = Shape<start = 2>(x) t = Sub(s, #1) u = Div(t, #2) v = Add(u, #1) y = Reshape(p, v)"""
    model = check_onnx(onnx_model("float[1, 1, n] x", body), grid(n=(1, 2, 7)))
    assert model.outputs[0].shape == ("(n + 1) floordiv 2",)


def test_sizes_wrap_around_as_the_ops_do():
    body = """top = Max(#9223372036854775807, #0) y0 = Add(top, #1) y1 = Mul(top, top)
    end = Unsqueeze(top, [0]) y2 = Slice(x, [1], end)"""
    check_onnx(onnx_model("float[n] x", body), grid(n=(0, 4)))


def test_repeated_squaring_of_sizes_is_left_to_run_time():
    squares = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(12))
    body = f"a = Shape(x) b = Shape(z) s0 = Sub(a, b) {squares} y = Identity(s12)"
    check_onnx(onnx_model("float[n] x, float[m] z", body), grid(n=(1, 2), m=(1, 2)))


@pytest.mark.parametrize(
    ("inputs", "body", "good", "bad", "message"),
    [
        (
            "float[n, m] x",
            "s = Shape(x) t = Gather(s, [1, 0]) y = Reshape(x, t)",
            [(2, 3), (0, 0)],
            # ONNX would make the target [3, 3].
            (3, 0),
            "size m on axis 0 must be positive",
        ),
        (
            "float[n] x, float[a, b] z",
            "s = Shape(z) y = Reshape(x, s)",
            [(6, 3, 2), (0, 0, 2)],
            (0, 2, 0),
            "size b on axis 1 must be positive",
        ),
        ("float[n] x", "s = Shape(x) y = Expand([1, 2, 3], s)", [(1,), (3,)], (2,), "broadcast"),
        ("float[n, m] x", "y = Squeeze(x, [0])", [(1, 0), (1, 4)], (2, 0), "cannot squeeze"),
        (
            "float[n, 2] a, float[m, 1] c",
            "y = Gemm<transB = 1>(a, a, c)",
            [(3, 1), (3, 3), (1, 1)],
            (1, 3),
            "does not broadcast",
        ),
        ("float[n] x", "s = Shape(x) y = Div(#6, s)", [(1,), (4,)], (0,), "division by zero"),
        (
            "float[n] x",
            "s = Shape(x) t = Sub(s, #2) y = ConstantOfShape(t)",
            [(2,), (5,)],
            (1,),
            "negative",
        ),
    ],
)
def test_what_evaluation_cannot_prove_is_checked(inputs, body, good, bad, message):
    model = onnx_model(inputs, body)
    dims = (dim for item in model.graph.input for dim in item.type.tensor_type.shape.dim)
    symbols = [dim.dim_param for dim in dims if dim.dim_param]
    compiled = check_onnx(model, [dict(zip(symbols, sizes, strict=True)) for sizes in good])
    with pytest.raises(anyshape.InputError, match=message):
        compiled.run(None, feeds_for(model, dict(zip(symbols, bad, strict=True))))
