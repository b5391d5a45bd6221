"""`anyshape.compile` of an ExportedProgram and of its file."""

import ctypes
import shutil
import zipfile

import pytest
from tests.helpers.support import fused_attentions, run_python

torch = pytest.importorskip("torch")

from tests.helpers.torch_ops import as_tensor  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

import anyshape  # noqa: E402
from anyshape.tools import cli  # noqa: E402

NAN, INF = float("nan"), float("inf")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *xs):
        return self.function(*xs)


def exported(function, *inputs, shapes=None):
    """By default, every size is a symbol."""
    shapes = shapes or [dict.fromkeys(range(x.ndim), Dim.AUTO) for x in inputs]
    return torch.export.export(Function(function), inputs, dynamic_shapes=(tuple(shapes),))


def results(model, *inputs):
    arrays = model.run(None, {port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
    return list(map(as_tensor, arrays))


def agrees(function, *calls, shapes=None, **tolerance):
    """Exports for the first of `calls`, and compares at all of them."""
    model = anyshape.compile(exported(function, *calls[0], shapes=shapes))
    for inputs in calls:
        with torch.no_grad():
            expected = list(map(torch.as_tensor, pytree.tree_leaves(function(*inputs))))
        assert_close(results(model, *inputs), expected, equal_nan=True, **tolerance)
    return model


def random(*shapes):
    return [[torch.randn(shape)] for shape in shapes]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, features, *, mask, scale=2):
        y = self.linear(features) * mask[:, None] * scale
        return {"scores": y, "best": (y.argmax(1), None), "rows": features.shape[0]}


@pytest.fixture(scope="module")
def scorer():
    module, batch = Scorer(), Dim("batch", min=3, max=50)
    shapes = {"features": {0: batch}, "mask": {0: batch}, "scale": None}
    given = {"mask": torch.ones(5), "scale": 2}
    return module, torch.export.export(module, (torch.randn(5, 4),), given, dynamic_shapes=shapes)


def test_names_and_ranges_become_ours(scorer):
    module, program = scorer
    model = anyshape.compile(program)
    assert [(x.name, x.shape) for x in model.inputs] == [
        ("features", ("batch", 4)),
        ("mask", ("batch",)),
    ]
    assert [x.name for x in model.outputs] == ["scores", "best.0", "rows"]
    features, mask = torch.randn(50, 4), torch.rand(50)
    scores, _, rows = model(features=features, mask=mask)
    assert_close(torch.from_numpy(scores), module(features, mask=mask)["scores"])
    assert rows == 50
    for count, message in ((2, "batch >= 3"), (51, "batch <= 50")):
        with pytest.raises(anyshape.InputError, match=message):
            model(torch.randn(count, 4), torch.ones(count))
    assert anyshape.compile(program, dims={"batch": 7}).inputs[0].shape == (7, 4)


def test_a_file_is_compiled_saved_and_run_without_torch(scorer, tmp_path):
    module, program = scorer
    torch.export.save(program, path := tmp_path / "scorer.pt2")
    model = anyshape.compile(path)
    assert [x.name for x in model.outputs] == ["scores", "best.0", "rows"]
    with pytest.raises(anyshape.InputError, match="<= 50"):
        model(torch.randn(51, 4), torch.ones(51))
    model.save(saved := tmp_path / "scorer.anyshape")
    script = """
import sys, anyshape, numpy as np
print(*anyshape.load(sys.argv[1])(np.ones((3, 4), "f"), np.ones(3, "f"))[0][0])
assert "torch" not in sys.modules
"""
    printed = torch.tensor([float(x) for x in run_python(script, saved).split()])
    assert_close(printed, module(torch.ones(3, 4), mask=torch.ones(3))["scores"][0])
    if shutil.which("cc"):
        assert (
            cli.main(["compile", str(path), "-o", str(library := tmp_path / "libscorer.so")]) == 0
        )
        assert "features" in library.with_suffix(".h").read_text(encoding="utf-8")
        assert ctypes.CDLL(library) and b"libtorch" not in library.read_bytes()


def test_bad_sources(tmp_path, capfd):
    (path := tmp_path / "weights.pt2").write_bytes(b"not an archive")
    with pytest.raises(anyshape.CompileError, match=r"weights.pt2 is not a file of torch.export"):
        anyshape.compile(path)
    assert "Traceback" not in capfd.readouterr().err
    with pytest.raises(anyshape.CompileError, match=r"pass torch.export.export\(module"):
        anyshape.compile(nn.ReLU())
    with pytest.raises(anyshape.CompileError, match="has no values"):
        anyshape.compile(exported(nn.Linear(2, 2, device="meta"), torch.ones(2, device="meta")))


def test_a_file_with_damaged_or_missing_weights_is_refused(tmp_path):
    layer, path = nn.Linear(4, 4), tmp_path / "layer.pt2"
    layer.register_buffer("nothing", torch.zeros(0, 3))
    torch.export.save(torch.export.export(layer, (torch.ones(4),)), path)
    assert_close(results(anyshape.compile(path), torch.ones(4)), [layer(torch.ones(4))])
    data, weight = path.read_bytes(), layer.weight.detach().numpy().tobytes()
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "empty.pt2", "w") as empty:
        for name in whole.namelist():
            empty.writestr(name, whole.read(name).replace(weight, b""))
    with pytest.raises(anyshape.CompileError, match="has no values for the weight weight"):
        anyshape.compile(tmp_path / "empty.pt2")
    path.write_bytes(data.replace(weight, weight[::-1]))
    with pytest.raises(anyshape.CompileError, match=r"layer.pt2 is damaged in its part .*weight"):
        anyshape.compile(path)


@pytest.mark.parametrize("op", [torch.index_add, torch.index_copy])
def test_some_indices_do_not_count_from_the_end(op):
    x, new = torch.randn(2, 5), torch.randn(2, 3)
    model = agrees(lambda x, i, new: op(x, 1, i, new), [x, torch.tensor([4, 0, 2]), new])
    with pytest.raises(anyshape.InputError, match="out of"):
        model(x, torch.tensor([-1, 0, 2]), new)


def test_the_cache_tells_weights_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    for count, factor in ((1, 1), (1, 1), (2, 3)):
        layer.weight.data *= factor
        agrees(layer, [x])
        assert len(list(tmp_path.iterdir())) == count


def test_sizes_of_zero_and_one_and_derived_sizes():
    n = Dim("n")
    agrees(
        lambda x: (x @ x.t()).softmax(1).flatten(), *random((4, 3), (1, 3), (0, 3)), shapes=[{0: n}]
    )
    calls = [[torch.randn(count, 3), torch.randn(2 * count + 1)] for count in (4, 2, 9)]
    agrees(lambda x, y: x.sum(1) * y[1::2] + y[-1], *calls, shapes=[{0: n}, {0: 2 * n + 1}])


@pytest.mark.parametrize("is_saved", [False, True])
def test_what_the_trace_has_assumed_is_checked(is_saved, tmp_path):
    source = exported(lambda x: x + 1 if x.shape[0] % 3 == x.shape[1] % 2 else x, torch.ones(6, 4))
    if is_saved:
        torch.export.save(source, source := tmp_path / "guarded.pt2")
    model = anyshape.compile(source)
    assert (model(torch.ones(4, 5)) == 2).all()
    with pytest.raises(anyshape.InputError, match="the program was"):
        model(torch.ones(4, 4))


def test_sizes_that_depend_on_values_and_assertions():
    def function(x, count):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= x.shape[0])
        torch._assert_async(x.isfinite().all(), "x must be finite")
        kept = x[x > 0]
        return (
            x[:n],
            torch.cat([kept, kept]),
            torch.zeros(n, kept.shape[0]),
            x.repeat_interleave((x > 0) + 1),
        )

    calls = [[torch.randn(6), torch.tensor(2)], [-torch.ones(3), torch.tensor(3)]]
    model = agrees(function, *calls)
    for x, count, message in ((torch.ones(3), 4, "u0 <= s"), (torch.ones(3) / 0, 1, "be finite")):
        with pytest.raises(anyshape.InputError, match=message):
            model(x, torch.tensor(count))


def test_cond_and_while_loop():
    def function(x):
        def body(steps, y):
            return steps + 1, torch.cond(y.sum() > 0, lambda y: y * 2, lambda y: y * -3, (y,))

        start = torch.zeros((), dtype=torch.int64), x
        steps, y = torch.while_loop(lambda _, y: y.abs().sum() < 100, body, start)
        return steps, torch.cond(x.shape[0] > 4, lambda y: y[:2] + 0, lambda y: y + 1, (y,))

    model = anyshape.compile(exported(function, torch.ones(3)))
    for x in (torch.ones(3), -torch.rand(7), torch.full((4,), 99.0)):
        steps, y = 0, x
        while y.abs().sum() < 100:
            steps, y = steps + 1, y * (2 if y.sum() > 0 else -3)
        assert_close(results(model, x), [torch.tensor(steps), y[:2] if len(x) > 4 else y + 1])


def test_what_is_mutated_has_a_next_value():
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x
            x[1:].zero_()
            return self.total * 2

    model = anyshape.compile(torch.export.export(Summing(), (torch.ones(3),)))
    assert [x.name for x in model.inputs] == ["x", "total"]
    names = [model.outputs[0].name, "total.next", "x.next"]
    found = model.run(names, {"x": torch.ones(3), "total": torch.arange(3.0)})
    assert [x.tolist() for x in found] == [[2, 4, 6], [1, 2, 3], [1, 0, 0]]


def test_one_error_lists_all_that_is_unsupported():
    def function(x):
        y = torch.linalg.eigvalsh(x)
        return torch.fft.rfft(y).abs()

    with pytest.raises(anyshape.CompileError) as caught:
        anyshape.compile(exported(function, torch.eye(3)))
    assert "aten.linalg_eigvalsh" in str(caught.value)
    assert "aten.fft_rfft (the type torch.complex64)" in str(caught.value)
    assert "test_torch_programs.py:" in str(caught.value)


def test_type_promotion():
    def function(small, whole, half, truth, wide):
        return (
            *(small + 200, small * whole, small + 0.5, small * wide.sum(), -small, small > 100),
            *(whole / 2, whole // -2, whole % -3, whole**2, 2**small, whole.sum(), whole.sqrt()),
            *(half * wide.sum(), half + wide, half * 1e5 / 1e5, half == 0.1, half.cumsum(0)),
            *(truth + truth, truth * 2.5, truth.sum(), ~truth, truth & whole, whole.logical_not()),
            *(torch.where(truth, whole, 0.5), torch.cat([small, half]), whole.clamp(-1.5, 2)),
            *(whole.div(2, rounding_mode="trunc"), whole << 2, small.to(torch.int8), wide.bool()),
        )

    whole, half = torch.tensor([-7, 0, 5], dtype=torch.int32), torch.tensor([0.1, -2, 0.3]).half()
    small = torch.tensor([1, 130, 7], dtype=torch.uint8)
    agrees(
        function, [small, whole, half, whole > 0, torch.tensor([0.5, 0, NAN]).double().nan_to_num()]
    )


def test_nans_and_infinities():
    def function(x):
        return (
            *(
                x.relu(),
                x.clamp(0, 1),
                x.sign(),
                *x.max(1),
                *x.sort(1, descending=True),
                x.argmin(),
            ),
            *(x.softmax(1), x.logsumexp(1), *x.cummax(1), x.nanmedian(1)[0], x.median(1)[0]),
            *(x.pow(0.5), x.fmax(x.flip(0)), functional.max_pool1d(x, 2), x.nan_to_num()),
        )

    agrees(function, [torch.tensor([[1, NAN, -2, 3], [INF, 0, -INF, 4], [5, 7, 6, -1]])])


def test_special_functions_in_f64():
    def function(x, p):
        special = torch.special
        return x.lgamma(), x.digamma(), special.erfcx(x), special.ndtri(p), (2 * p - 1).erfinv()

    corners = [0, -0.0, -1, -3, 1, 2, 1e-30, 24.9, 25.1, 1e30, INF, NAN]
    x = torch.cat([torch.randn(500) * 8, torch.tensor(corners)]).double()
    tails = torch.logspace(-300, -1, 100, dtype=torch.float64)
    p = torch.cat([torch.rand(500).double(), tails, torch.tensor([0, 0.5, 1, 1.5, -1, NAN])])
    agrees(function, [x, p], rtol=1e-9, atol=1e-12)


def test_attention_is_fused_and_a_query_without_keys_gives_zeros():
    def function(q, k, mask):
        attend = functional.scaled_dot_product_attention
        return attend(q, k, k * 2, mask, enable_gqa=True), attend(
            q, q, q, is_causal=True, scale=0.3
        )

    def inputs(rows, keys):
        mask = (torch.rand(rows, keys) < 0.7) & (torch.arange(rows) != 1)[:, None]
        return torch.randn(2, 4, rows, 8), torch.randn(2, 2, keys, 8), mask

    rows, keys = Dim("rows"), Dim("keys")
    shapes = [{2: rows}, {2: keys}, {0: rows, 1: keys}]
    agrees(function, inputs(3, 5), inputs(40, 33), shapes=shapes)
    assert fused_attentions(exported(function, *inputs(3, 5), shapes=shapes)) == 2


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layer = kind(4, 6, num_layers=2, bidirectional=kind is not nn.RNN, batch_first=kind is nn.LSTM)
    agrees(layer, *random((3, 5, 4)), shapes=[None])


def test_interpolation_and_adaptive_pooling_at_any_size():
    def function(x):
        resize = functional.interpolate
        return (
            *(resize(x, scale_factor=2), resize(x, scale_factor=1.7, mode="bilinear")),
            *(resize(x, (7, 9), mode="bicubic", align_corners=True), resize(x, (5, 23))),
            *(
                resize(x, (4, 3), mode="bilinear", antialias=True),
                resize(x, 6, mode="nearest-exact"),
            ),
            *(
                functional.adaptive_avg_pool2d(x, (3, 4)),
                *functional.adaptive_max_pool2d(x, 3, True),
            ),
        )

    agrees(function, *random((2, 3, 10, 13), (2, 3, 21, 8)), atol=2e-5, rtol=1e-5)


def test_autocast_inside_a_program():
    layer = nn.Linear(8, 8)

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                y = self.layer(x).softmax(-1)
            with torch.no_grad():
                return y, y + x

    agrees(Mixed(), *random((3, 8)), atol=1e-2, rtol=1e-2)


def test_on_a_gpu(gpu):
    network = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GELU(), nn.Linear(6, 5), nn.LayerNorm(5))
    x = torch.randn(3, 2, 8)
    model = anyshape.compile(exported(network, x), "cuda")
    assert_close(results(model, x), [network(x)], atol=1e-4, rtol=1e-4)
