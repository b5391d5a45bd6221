"""`anyshape.ir`: building modules, and rewriting them."""

import inspect

import numpy as np
import pytest
from tests.helpers.gpu_support import gpu_of
from tests.helpers.support import ROOT, expand_types, parse
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern
from xdsl.utils.exceptions import VerifyException

import anyshape
from anyshape import ir, ops
from anyshape.dialects.types import ShapeType
from anyshape.ir import Dim, DType, TensorType, te


def built(body, **types):
    """A module whose entry gives `body(builder, *parameters)`. A type is a dtype and its sizes."""
    with ir.FunctionBuilder(module := ModuleOp([])) as b:
        given = [b.parameter(name, TensorType.of(t[1:], t[0])) for name, t in types.items()]
        results = body(b, *given)
        b.returns(*(results if isinstance(results, list | tuple) else [results]))
    return module


def test_text_is_an_expression_wherever_a_size_is_taken():
    n = Dim.of("n")
    spelled = ["n * 2", "(n + 1) // 2", "n % 3", " 4 ", "max", '"a // b"']
    assert TensorType.of(spelled, "f32").shape[:4] == (n * 2, (n + 1) // 2, n % 3, 4)
    assert [Dim.of(text).symbol.name for text in spelled[4:]] == ["max", "a // b"]
    assert str(TensorType.of(["?", "?2"], "f32")) == "!relax.tensor<[?, ?2], f32>"
    assert ShapeType.of(["n + 1"]).shape == (n + 1,)
    assert ir.at_most("n * 2", 8) == ir.at_most(n * 2, 8)
    total = te.compute(["n - 1"], lambda i: te.reduce("sum", ["2 * n"], lambda k: te.Index(k)))
    assert (total.shape, total.body.extent) == ((n - 1,), n * 2)


@pytest.mark.parametrize("spec", [builtin.f32, "f32", DType.f32, np.float32, "float32"])
def test_each_spelling_of_an_element_type(spec):
    assert TensorType.of([1], spec).dtype is DType.f32
    assert te.cast(te.const(1, "i64"), spec).dtype is te.const(1, spec).dtype is DType.f32
    traced = anyshape.function(TensorType.of(["n"], builtin.i8))(lambda x: ops.astype(x, spec))
    assert "-> !relax.tensor<[n], f32>" in str(traced.module)


@pytest.mark.parametrize(
    ("dims", "dtype", "message"),
    [
        (["n *"], "f32", "cannot read 'n \\*': expected a dimension"),
        (["batch size"], "f32", "unexpected 'size'"),
        ([None], "f32", "a size is an integer or text"),
        ([2.5], "f32", "a size is an integer or text"),
        ("nm", "f32", "a shape is a list of sizes"),
        ([1], "i4", "the element type i4 is not supported"),
        ([1], None, "the element type None is not supported"),
        ([1], builtin.IndexType(), "the element type index is not supported"),
    ],
)
def test_a_bad_type_is_refused(dims, dtype, message):
    with pytest.raises(VerifyException, match=message):
        TensorType.of(dims, dtype)


def test_the_page_lists_every_public_name():
    page = (ROOT / "docs" / "embedding.md").read_text(encoding="utf-8")
    functions = [name for name, item in vars(ir).items() if inspect.isfunction(item)]
    assert [name for name in functions if f"{name}`" not in page and f"{name}(" not in page] == []


def test_every_tensor_function_refuses_what_it_cannot_use():
    for function in (item for item in vars(ir).values() if hasattr(item, "__wrapped__")):
        parameters = inspect.signature(function).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
        with pytest.raises(anyshape.CompileError, match=f" of {function.__name__}: expected "):
            built(lambda b: function(*[None] * len(needed)))  # noqa: B023


def test_ops_and_tensor_functions_take_plain_sizes_and_types():
    def body(b, x):
        left, right = ir.split(x, ["n", "n"])
        return [
            b.create("relax.sum", left * right, axes=[1], keepdims=True) / "n + 1",
            b.cast(ir.tile(left, ["2", "n"]), builtin.f64),
            ir.full(["n", 2], 7, "i8"),
            ir.eye("n", "n + 1", "1", builtin.i32),
            ir.broadcast_to(b.iota("n"), [2, "n"]),
            ir.pad(b.slice(x, 0, "n", "n * 2"), ["n", 0], [0, "1"]),
            ir.triangle(x, "0 - n"),
            ir.where(~(x > 3), x.shape[0] - ir.power(x, 2), ir.remainder(-x, 4)),
            ir.einsum("ik,jk->ij", left, right) - left @ ir.matrix_transpose(right) + 1,
        ]

    model = anyshape.compile(built(body, x=("f32", "n * 2", 3)))
    for n in (0, 1, 3):
        x = np.arange(6 * n, dtype=np.float32).reshape(2 * n, 3)
        expected = [
            (x[:n] * x[n:]).sum(axis=1, keepdims=True) / np.float32(n + 1),
            np.tile(x[:n], [2, n]).astype(np.float64),
            np.full([n, 2], 7, np.int8),
            np.eye(n, n + 1, 1, np.int32),
            np.broadcast_to(np.arange(n), [2, n]),
            np.pad(x[n:], [(n, 0), (0, 1)]),
            np.triu(x, -n),
            np.where(x > 3, -x % 4, 2 * n - x**2),
            np.ones([n, n], np.float32),
        ]
        for actual, wanted in zip(model(x), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-6, strict=True)
    with pytest.raises(anyshape.InputError, match=r"n \* 2"):
        model(np.zeros((3, 3), np.float32))


def test_branches_loops_and_calls():
    module, one = ModuleOp([]), ir.constant([1])
    with ir.FunctionBuilder(module, "longer", private=True) as longer:
        longer.returns(ir.concat([longer.parameter("v", TensorType.of(["k"], "i64")), one]))
    with ir.FunctionBuilder(module, "main") as b:
        x = b.parameter("größe 0", TensorType.of(["?"], "i64"))

        def total(v):
            return ir.reduce("sum", v, [0])

        (grown,) = b.while_loop(lambda v: total(v) < 5, lambda v: b.call(longer.function, v), x)
        (summed,) = b.for_loop(x.shape[0], lambda i, v: v + one * i, x)
        (chosen,) = b.if_else(total(x) > 2, lambda: x - one, lambda: one)
        b.returns(grown, summed, chosen, names=["grown", "summed", "chosen"])

    model = anyshape.compile(str(module))
    assert [port.name for port in model.outputs] == ["grown", "summed", "chosen"]
    assert [y.tolist() for y in model(**{"größe 0": np.array([1, 2])})] == [
        *([1, 2, 1, 1], [2, 3], [0, 1])
    ]
    assert [y.tolist() for y in model(np.zeros(0, np.int64))] == [[1] * 5, [], [1]]


def test_a_function_may_be_built_in_the_middle_of_its_caller():
    module, shift, vector = ModuleOp([]), ir.constant([1.0, 2.0]), TensorType.of([2], "f32")

    def step(i, x):
        x = ir.leaky_relu(x + shift, 0.5)
        with ir.FunctionBuilder(module, "helper", private=True) as inner:
            inner.returns(ir.leaky_relu(inner.parameter("x", vector) - shift, 0.25))
        return ir.leaky_relu(b.call(inner.function, x)[0], 0.125) + shift

    with ir.FunctionBuilder(module) as b:
        b.returns(*b.for_loop(1, step, b.parameter("x", vector)))
    assert anyshape.compile(str(module))(np.float32([-63, 5])).tolist() == [0, 7]


def test_checks_name_the_front_ends_location():
    def body(b, x, y):
        b.locate("a.lang", 3, 4)
        b.require(ir.at_most("n", 8), "too long")
        b.locate("a.lang", 5)
        first, second = b.tensor(x), b.tensor(b.match(y, ["k * 2"]))
        b.locate("a.lang", 9)
        return ir.compute(["n"], lambda i: first[i] + second[i + 1])

    model = anyshape.compile(built(body, x=("f32", "n"), y=("f32", "?")))
    assert model(np.float32([1]), np.float32([2, 3])).tolist() == [4]
    for n, m, message in [(9, 10, "3:4: too long"), (1, 3, "5:1"), (2, 2, "9:1")]:
        with pytest.raises(anyshape.InputError, match=f"a.lang:{message}"):
            model(np.zeros(n, np.float32), np.zeros(m, np.float32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda b, x: x * 0.5, "0.5 is not a value of i8"),
        (lambda b, x: x + 300, "300 is not a value of i8"),
        (lambda b, x: ir.constant([1, 300], "i8"), "300 is not a value of i8"),
        (lambda b, x: ir.power(x, 0.5), "0.5 is not a value of i8"),
        (lambda b, x: ir.take(x, [0]), r"expected a tensor, not \[0\]"),
        (lambda b, x: np.ones(3) + x, "expected a tensor, not array"),
        (lambda b, x: x + ir.constant(1.0), "cannot mix"),
        (lambda b, x: ir.softmax(b.tensor(x)), "x of softmax: expected a tensor, not"),
        (lambda b, x: ir.gelu(3.0), "x of gelu: expected a tensor, not 3.0; make one with"),
        (lambda b, x: ir.pad(x, [1], [1], value=1), "value of pad: expected a tensor, not 1"),
        (lambda b, x: ir.reduce("sum", x, 0), "axes of reduce: expected a list with an integer"),
        (lambda b, x: ir.concat([x, 1]), "parts of concat: expected a list with a tensor"),
        (lambda b, x: ir.einsum("i,i", x, None), "inputs of einsum: expected a tensor"),
        (lambda b, x: ir.conv(x, x, strides=2), "conv has no keyword strides; it has stride,"),
        (lambda b, x: ir.max_pool(x, [2], stride=1.5), "stride of max_pool: expected an integer"),
        (lambda b, x: ir.arg_extreme("sum", x, 0), "the reducer is 'sum', not one of max, min"),
        (lambda b, x: ir.full(["n"], 1.5, "i32"), "1.5 is not a value of i32"),
        (lambda b, x: ir.flip(x, [4]), "axis 4 is out of range"),
        (lambda b, x: ir.stack([]), "no tensors to join"),
        (lambda b, x: ir.split(x, 0), "at least one part"),
        (lambda b, x: ir.pad(x, [1, 1], [1]), "each axis needs one number"),
        (lambda b, x: ir.pad(x, [1], [1], mode="mirror"), "the mode is 'mirror'"),
        (lambda b, x: ir.constant([[1], [1, 2]]), "must have one length"),
        (lambda b, x: ir.compute(["n"], lambda i: i), "an element is a te expression"),
        (lambda b, x: b.cast(3, "f32"), "x of cast: expected a tensor"),
        (lambda b, x: b.require(True, "no"), "expected a condition from ir.at_most"),
        (lambda b, x: b.if_else(True, lambda: x, lambda: x), "condition of if_else: expected a"),
        (lambda b, x: b.while_loop(lambda v: True, lambda v: v, x), "expected a tensor, not True"),
        (lambda b, x: b.call(b, x), "callee of call: expected a FuncOp"),
        (lambda b, x: b.elementwise("expp", x), "no elementwise op 'expp'"),
        (lambda b, x: b.create("relax.softmaxx", x), 'relax has no op "relax.softmaxx"'),
        (lambda b, x: b.create("relax.cast", x), "use cast"),
        (lambda b, x: b.create("relax.sum", x, axes=[2]), "axis 2 is out of range"),
        (lambda b, x: b.iota("m"), "the symbol m is not bound"),
        (lambda b, x: b.match(x, [1, 1]), "operand 0 is"),
        (lambda b, x: b.parameter("x", x.type), "already a parameter called x"),
        (lambda b, x: b.parameter("y", "f32[n]"), "needs a type from TensorType.of"),
        (lambda b, x: b.returns(x) or x, "returns once"),
        (lambda b, x: b.call(b.function, x), "cannot be called"),
        (lambda b, x: b.for_loop(2, lambda i, v: [v, v], x), "its body gives"),
        (lambda b, x: b.if_else(ir.constant(True), lambda: x, lambda: x > 0), "branches give"),
    ],
)
def test_a_mistake_is_an_error_that_leaves_no_function(body, message):
    module = ModuleOp([])
    with pytest.raises(anyshape.CompileError, match=message), ir.FunctionBuilder(module) as b:
        x = b.parameter("x", TensorType.of(["n"], "i8"))
        ir.gelu(b.cast(x, "f32"))
        b.returns(body(b, x))
    assert not list(module.ops)


def test_tensor_functions_take_ssa_values_and_numbers_alone():
    def body(b, x):
        ssa = b.ssa(x)
        return [
            ir.where(x > 0, 1.5, 0),
            ir.where(x > 0, 1.0, 0.0),
            ir.concat([ssa, ir.flip(ssa, np.array([0]))], np.int64(0)),
            b.cast(ssa, "i8"),
        ]

    x = np.float32([-1, 2])
    expected = np.float32([0, 1.5]), np.float32([0, 1]), np.float32([-1, 2, 2, -1]), np.int8(x)
    actual = anyshape.compile(built(body, x=("f32", "n")))(x)
    for one, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, wanted, strict=True)


def test_every_length_of_a_split_is_checked():
    model = anyshape.compile(built(lambda b, x: ir.split(x, ["n - 2", 2])[1], x=("i8", "n")))
    assert model(np.int8([1, 2, 3])).tolist() == [2, 3]
    with pytest.raises(anyshape.InputError, match="cannot split"):
        model(np.int8([1]))


def test_a_builder_must_be_active_and_must_return():
    with pytest.raises(anyshape.CompileError, match="no builder is active"):
        ir.softmax(ir.constant([1.0]))
    with pytest.raises(anyshape.CompileError, match="must end with returns"):  # noqa: SIM117
        with ir.FunctionBuilder(ModuleOp([])):
            pass


def pass_of(*patterns):
    return type("Rewrite", (ir.PatternPass,), {"name": "rewrite", "patterns": patterns})()


def at_level(level, *patterns):
    return [anyshape.Extension(passes={level: [pass_of(*patterns)]})]


class Replace(RewritePattern):
    def __init__(self, name, body):
        self.name, self.body = name, body

    def match_and_rewrite(self, op, rewriter):
        if op.name == self.name:
            with ir.PatternBuilder(op, rewriter) as b:
                b.replace(self.body(b, *b.operands))


def test_a_replacement_binds_the_sizes_that_the_old_op_bound():
    traced = anyshape.function("f32[n]")(lambda x: ops.tile(ops.unique_values(x), (2,)) + 1)
    positives = Replace("relax.unique", lambda b, x: ir.take(x, b.reshape(ir.nonzero(x > 0), [-1])))
    model = anyshape.compile(traced, extensions=at_level("relax", positives))
    assert model(np.float32([3, -1, 3, 2])).tolist() == [4, 4, 3] * 2


def test_the_builder_works_under_xdsls_driver_before_inference():
    module = parse("""
    relax.func @main(%x: f32[?], %y: f32[?]) -> f32[?] {
      %z = relax.sub %x, %y : (f32[?], f32[?]) -> f32[?]
      relax.return %z : f32[?]
    }""")
    # The second pattern sees only what the first tells the driver that it has made.
    patterns = {"relax.sub": lambda b, x, y: x + -y, "relax.neg": lambda b, y: ir.flip(y, [0])}

    class Both(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.name in patterns:
                Replace(op.name, patterns[op.name]).match_and_rewrite(op, rewriter)

    PatternRewriteWalker(Both()).rewrite_module(module)
    model = anyshape.compile(module)
    assert model(np.float32([10]), np.float32([1, 2])).tolist() == [12, 11]


@pytest.mark.parametrize("level", ["te", "fused"])
def test_ops_that_are_built_at_a_lower_level_are_lowered(level):
    traced = anyshape.function("f32[n]")(lambda x: ops.exp(x))
    other = Replace("relax.call_dps", lambda b, x: ir.sort(x) * 2)
    model = anyshape.compile(traced, extensions=at_level(level, other))
    assert model(np.float32([3, 1])).tolist() == [2, 6]


def test_a_replacement_that_can_never_fit_is_refused():
    traced = anyshape.function("f32[n]")(lambda x: ops.exp(x))
    with pytest.raises(anyshape.CompileError, match=r"test_ir.py:\d+:\d+: replacement 0 is"):
        anyshape.lower(
            traced, extensions=at_level("relax", Replace("relax.exp", lambda b, x: x > 0))
        )


class Rule(ir.ExprPattern):
    def __init__(self, rule):
        self.rule = rule

    def rewrite(self, expr):
        return self.rule(expr)


def drop_subtrahend(expr):
    match expr:
        case te.Call("sub", (a, te.Load())):
            return a


def test_a_rewritten_body_may_drop_an_operand_on_both_targets():
    traced = anyshape.function("f32[n, m]", "f32[n, m]")(lambda x, y: ops.sum((y - x) * 2, 1))
    extensions, x = at_level("fused", Rule(drop_subtrahend)), np.float32([[1, 2], [3, 4]])
    assert anyshape.compile(traced, extensions=extensions)(x, 10 * x).tolist() == [60, 140]
    with gpu_of("emulator"):
        model = anyshape.compile(traced, "cuda", extensions=extensions)
        assert model(x, 10 * x).tolist() == [60, 140]


def test_a_rule_may_inline_one_reduction_in_another_and_add_its_own():
    def rule(expr):
        if isinstance(expr, te.Load):
            element = te.definition(expr)
            return te.reduce("sum", [2], lambda k: element)
        return None

    text = expand_types("""
    te.func @total(%x: f32[n, m]) -> f32[] {
      %rows = te.compute (i) -> sum(k0 in m, %x[i, k0]) : f32[n]
      %y = te.compute () -> sum(r0 in 3, sum(k0 in n, %rows[k0])) : f32[]
      te.return %y : f32[]
    }
    relax.func @main(%x: f32[n, m]) -> f32[] {
      %y = relax.call_dps @total(%x) : (f32[n, m]) -> f32[]
      relax.return %y : f32[]
    }""")
    module = anyshape.lower(text, stop_at="relax", extensions=at_level("relax", Rule(rule)))
    x = np.float32([[1, 2, 4], [8, 16, 32], [64, 128, 256]])
    assert anyshape.compile(str(module))(x) == 3 * 2 * 2 * x.sum()


def read_the_next(expr):
    return expr.source[expr.indices[0] + 1] if isinstance(expr, te.Load) else None


def drop_the_guard(expr):
    return expr.then if isinstance(expr, te.When) else None


@pytest.mark.parametrize(("rule", "level"), [(read_the_next, "te"), (drop_the_guard, "fused")])
def test_a_read_that_a_rewrite_moves_out_of_range_is_caught(rule, level):
    module = built(lambda b, x: ir.pad(x, [0], ["n"]), x=("f32", "n"))
    with pytest.raises(anyshape.Error, match="is outside its shape"):
        anyshape.compile(module, extensions=at_level(level, Rule(rule)))(np.float32([1, 2]))


def test_a_rewritten_node_keeps_its_type():
    text = expand_types("""relax.func @main(%x: f32[n]) -> f32[n] {
      %y = relax.exp %x : (f32[n]) -> f32[n]
      relax.return %y : f32[n] }""")
    with pytest.raises(anyshape.CompileError, match="Rule must give an expression of f32, not f64"):
        anyshape.lower(text, extensions=at_level("te", Rule(lambda expr: te.cast(expr, "f64"))))


def test_a_pattern_is_an_instance():
    class Careless(ir.PatternPass):
        name = "careless"
        patterns = (ir.ExprPattern,)

    extension = anyshape.Extension(passes={"relax": [Careless()]})
    with pytest.raises(anyshape.CompileError, match="patterns of careless are instances"):
        anyshape.lower(built(lambda b, x: -x, x=("f32", "n")), extensions=[extension])
