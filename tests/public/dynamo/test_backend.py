"""`torch.compile` with our back end behaves as eager does."""

import copy
import gc
import os
import random
import subprocess
import sys
import tomllib
import weakref
from contextlib import nullcontext
from functools import partial

import pytest
from tests.helpers.support import ROOT

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import anyshape  # noqa: E402
from anyshape.dynamo import backend, compiled_graph  # noqa: E402
from anyshape.runtime.model import artifact_of  # noqa: E402


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The models that the back end has made."""
    torch.compiler.reset()
    torch.manual_seed(0)
    made = []

    def counted(*args, **kwargs):
        made.append(anyshape.compile(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(compiled_graph, "compile", counted)
    return made


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend=backend, dynamic=dynamic, options=options)


def agrees(function, *inputs, **how):
    """Also compares the strides of the results, and what has become of the inputs."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    actual, expected = compiled(function, **how)(*ours), function(*theirs)
    assert_close(actual, expected, check_stride=True, equal_nan=True)
    assert_close(ours, theirs, equal_nan=True)
    return actual


def small_network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4)).eval()
    network[1].running_mean.normal_()
    return network


def test_the_entry_point_needs_no_import_and_a_second_process_hits_the_cache(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    entry = project["entry-points"]["torch_dynamo_backends"]["anyshape"]
    (info := tmp_path / "offer-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: offer\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nanyshape = {entry}\n")
    script = """
import os, torch
torch.set_num_threads(1)
def run():
    function = torch.compile(lambda x: x * 2 + 1, backend="anyshape")
    print(function(torch.ones(2)).tolist(), flush=True)
if os.fork() == 0:
    run()
    os._exit(0)
os.wait()
(entry,) = os.scandir("cache")
run()
print([x.inode() for x in os.scandir("cache")] == [entry.inode()])
"""
    environment = os.environ | {"ANYSHAPE_CACHE": str(tmp_path / "cache")}
    finished = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert finished.stdout.splitlines() == ["[3.0, 3.0]", "[3.0, 3.0]", "True"], finished.stderr


def test_a_dynamic_graph_is_compiled_once(compiles):
    def function(x, count):
        y = torch.cat([x, x[1:]]).reshape(-1) * count
        return y, y.shape[0] // 2 + count, x.new_ones(count).sum() / x.shape[0]

    ours = compiled(function, dynamic=True)
    for rows, columns, count in ((5, 3, 4), (9, 8, 2), (3, 70, 11)):
        x = torch.randn(rows, columns)
        assert_close(ours(x, count), function(x, count))
    assert len(compiles) == 1


def test_strides_and_groups_that_dynamo_takes_for_symbols():
    def function(x, weight, stride, widths):
        y = nn.functional.conv1d(x, weight, stride=stride, padding=stride - 1, groups=x.shape[1])
        return y, nn.functional.pad(x, widths, mode="replicate")

    ours = compiled(function, dynamic=True)
    for channels, stride, widths in ((3, 2, (2, 3)), (4, 3, (-12, 5))):
        inputs = torch.randn(2, channels, 10), torch.randn(channels, 1, 2), stride, widths
        assert_close(ours(*inputs), function(*inputs))


def test_negative_integers_and_floats_may_vary():
    def function(x, shift, factor):
        return x * factor + shift // 2 + shift % 3

    ours, x = compiled(function), torch.randn(4)
    for shift, factor in ((3, 0.5), (-5, 1.25), (-8, -3.0), (2**62 + 3, 7.5)):
        assert_close(ours(x, shift, factor), function(x, shift, factor))


def test_parameters_are_never_stale(compiles):
    network, x = small_network(), torch.randn(2, 3, 6, 6)
    ours, optimizer = compiled(network), torch.optim.SGD(network.parameters(), lr=0.5)

    def step():
        network(x).sum().backward()
        optimizer.step()

    changes = (
        lambda: None,
        lambda: network.load_state_dict(small_network().state_dict()),
        step,
        lambda: network[0].weight.data.mul_(2),
        lambda: setattr(network[5].weight, "data", torch.randn(4, 8)),
    )
    for change in changes:
        change()
        assert_close(ours(x), network(x))
    assert len(compiles) == 1


def test_freezing_makes_constants_of_each_modules_own_weights(compiles):
    first, second, x = small_network(), small_network(), torch.randn(2, 3, 6, 6)
    pairs = [(network, compiled(network, freezing=True)) for network in (first, second)]
    for network, ours in pairs * 2:
        assert_close(ours(x), network(x))
    assert [len(model.inputs) for model in compiles] == [1, 1]
    first.load_state_dict(small_network().state_dict())
    assert_close(pairs[0][1](x), first(x))
    assert len(compiles[-1].inputs) == 1


def test_freezing_sees_writes_that_torch_does_not_count():
    network, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval(), torch.randn(4, 3)
    ours = compiled(network, freezing=True)

    def step():
        network(x).sum().backward()
        torch.optim.Adam(network.parameters(), lr=1, fused=True).step()

    for change in (lambda: None, step, lambda: network.train()(x)):
        change()
        network.eval()
        assert_close(ours(x), network(x))
    with torch.inference_mode():
        ours = compiled(layer := nn.Linear(3, 3), freezing=True)
        for _ in range(2):
            layer.load_state_dict(nn.Linear(3, 3).state_dict())
            assert_close(ours(x), layer(x))


def test_a_frozen_model_goes_with_its_module(compiles):
    network = nn.Linear(4, 4)
    compiled(network, freezing=True)(torch.ones(4))
    model = weakref.ref(compiles.pop())
    network.weight = nn.Parameter(torch.ones(4, 4))
    gc.collect()
    assert model() is None


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("offset", torch.zeros(3))

    def forward(self, x):
        self.calls += 1
        return self.linear(x) * self.calls + self.offset


@pytest.mark.parametrize("freezing", [False, True])
def test_buffers_change_as_in_eager(freezing, compiles):
    theirs, x = Counting(), torch.randn(2, 3)
    ours = compiled(copy.deepcopy(theirs), freezing=freezing)
    for _ in range(4):
        assert_close(ours(x), theirs(x))
        for module in (ours, theirs):
            module.offset.add_(1)
    assert ours.calls == 4 and len(compiles) == 1 + freezing


def test_quantize_needs_freezing_and_rounds_the_weights():
    network, x = nn.Linear(256, 256), torch.randn(4, 256)
    with pytest.raises(Exception, match='needs "freezing": True'):
        compiled(network, quantize="int8")(x)
    with pytest.raises(Exception, match="no option 'freeze'; it has freezing, quantize"):
        compiled(network, freeze=True)(x)
    error = (compiled(network, freezing=True, quantize="int8")(x) - network(x)).abs().max()
    assert 1e-4 < error < 5e-2


def test_training_mode_updates_the_statistics_and_dropout_follows_the_seed():
    theirs, x = nn.BatchNorm1d(3), torch.randn(8, 3, 5)
    ours = copy.deepcopy(theirs)
    assert_close(compiled(ours)(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())

    dropout, ones = (
        compiled(lambda x: [nn.functional.dropout(x, 0.25) for _ in "ab"]),
        torch.ones(4000),
    )
    torch.manual_seed(1)
    (a, b), (c, _) = dropout(ones), dropout(ones)
    torch.manual_seed(1)
    assert a.equal(dropout(ones)[0]) and not a.equal(b) and not a.equal(c)
    assert_close(a.unique(), torch.tensor([0, 4 / 3]))
    assert abs((a == 0).float().mean() - 0.25) < 0.03


def test_mutated_inputs():
    def function(x, y):
        x[1:, ::2] += y[0]
        y.t().mul_(2)
        x.diagonal().zero_()
        return x + 1

    agrees(function, torch.randn(4, 6), torch.randn(2, 3))


def test_inputs_that_overlap(compiles):
    def function(a, b):
        a.add_(1)
        return a + b

    function_of_ours = compiled(function)
    for i, j in ((0, 4), (0, 2), (2, 0), (4, 0), (0, 2)):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        actual = function_of_ours(ours[i : i + 4], ours[j : j + 4])
        assert_close(actual, function(theirs[i : i + 4], theirs[j : j + 4]))
        assert_close(ours, theirs)
    assert len(compiles) == 3


def test_writes_beside_inputs_that_are_not_tensors():
    ours, x = compiled(lambda factor, x: x.mul_(factor).add_(random.uniform(1, 1))), torch.ones(2)
    for factor in (2.0, 3.0, 0.5):
        ours(factor, x)
    assert x.tolist() == [6, 6]


def test_an_input_may_start_anywhere_in_its_storage():
    def function(x):
        return x.as_strided((2,), (1,), 3) + 1

    ours, x = compiled(function), torch.arange(8.0)
    for start in (1, 2):
        assert_close(ours(x[start : start + 5]), function(x[start : start + 5]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_alias_as_in_eager(dynamic):
    def function(x):
        y, z = x + 1, x * 2
        return (
            y,
            y[1:, 0],
            y.t(),
            x[0],
            x.clone(),
            z.clone(),
            z.clone(),
            (x - 1)[:, :1].expand(-1, 5),
        )

    x = torch.randn(3, 4)
    ours, theirs = compiled(function, dynamic)(x), function(x)
    assert_close(ours, theirs, check_stride=True)

    def sharing(tensors):
        addresses = [y.untyped_storage().data_ptr() for y in (x, *tensors)]
        return [addresses.index(address) for address in addresses]

    assert sharing(ours) == sharing(theirs)


def test_strides_are_followed_without_a_copy(compiles, monkeypatch):
    x, seen = torch.randn(2, 3, 5, 4).contiguous(memory_format=torch.channels_last), []
    call = anyshape.Model.__call__
    monkeypatch.setattr(anyshape.Model, "__call__", lambda m, *xs: seen.extend(xs) or call(m, *xs))
    assert_close(compiled(lambda x: x.relu())(x), x.relu(), check_stride=True)
    assert [array.ctypes.data for array in seen] == [x.data_ptr()]
    x.resize_(1000)


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_with_gaps_and_repeats(dynamic):
    ours = compiled(lambda *xs: [x * 2 for x in xs], dynamic)
    for rows in (6, 9):
        x = torch.randn(rows, 8)
        inputs = x[1:, ::2], x[0].expand(3, 8), x.t(), x[2:], x[:0], x[1, 1]
        assert_close(ours(*inputs), [x * 2 for x in inputs], check_stride=True)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, partial(nn.LSTM, proj_size=2)])
def test_recurrent_layers(kind, compiles):
    with torch._dynamo.config.patch(allow_rnn=True):
        agrees(kind(3, 4, batch_first=True), torch.randn(2, 3, 3))
    assert len(compiles) == 1


def test_dropout_between_recurrent_layers():
    x = torch.randn(2, 3, 3)
    with torch._dynamo.config.patch(allow_rnn=True), torch.no_grad():
        agrees(nn.LSTM(3, 4, 2, batch_first=True, dropout=1), x)
        ours = compiled(nn.LSTM(3, 4, 2, dropout=0.5))
        torch.manual_seed(1)
        first, second = ours(x)[0], ours(x)[0]
        torch.manual_seed(1)
        assert first.equal(ours(x)[0]) and not first.equal(second)


def test_bf16_and_autocast():
    network, x = small_network(), torch.randn(2, 3, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(network)(x), network(x), atol=1e-2, rtol=2e-2)
    agrees(lambda a, b: (a * 3 + b, a.t() == 0.1), torch.randn(3, 4).bfloat16(), torch.tensor(0.3))


def test_a_forward_pass_with_gradients_and_no_backward():
    network, x = small_network(), torch.randn(2, 3, 6, 6, requires_grad=True)
    y = compiled(network)(x)
    assert_close(y, network(x))
    with pytest.raises(RuntimeError, match="anyshape is for inference"):
        y.add_(1).sum().backward()
    with torch.no_grad():
        assert not compiled(network)(x).requires_grad
    with torch.inference_mode():
        assert_close(compiled(network, freezing=True)(x + 0), y - 1)


def test_a_write_into_a_tensor_with_a_gradient_has_no_backward_either():
    y = torch.ones(3, requires_grad=True) * 2
    compiled(lambda y: y.mul_(3).sum().detach())(y)
    assert y.tolist() == [6, 6, 6]
    with pytest.raises(RuntimeError, match="anyshape is for inference"):
        y.sum().backward()


def test_graph_breaks_and_blocks_without_gradients(compiles):
    network = nn.Linear(3, 3)

    def function(x):
        with torch.no_grad():
            y = network(x)
        return (network(y) if y.sum() > 0 else -y), y

    ours, x = compiled(function), torch.randn(2, 3) * 100
    for given in (x, -x):
        actual, expected = ours(given), function(given)
        assert_close(actual, expected, atol=1e-4, rtol=1e-5)
        assert [y.requires_grad for y in actual] == [y.requires_grad for y in expected]
    assert torch.is_grad_enabled()


def test_control_flow_and_sizes_that_depend_on_values():
    def function(x):
        (_, y) = torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
        )
        z = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        return z, x[x > 0] * x.max().item()

    ours = torch.compile(function, backend=backend, fullgraph=True)
    for x in (torch.rand(5) - 0.2, torch.rand(5) - 0.8):
        y = x * 8
        assert_close(ours(x), (y.sin() if x.sum() > 0 else y.cos(), x[x > 0] * x.max()))


def test_it_follows_the_thread_count_without_compiling_again(compiles, monkeypatch):
    counts, model = [], compiled_graph.Model
    monkeypatch.setattr(compiled_graph, "Model", lambda *xs: counts.append(xs[1]) or model(*xs))
    ours, x = compiled(lambda x: x @ x), torch.randn(64, 64)
    for count in (1, 3, 2, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        assert_close(ours(x), x @ x, atol=1e-4, rtol=1e-4)
    assert counts == [3, 2] and len(compiles) == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_torchs_own_transformer_layers(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, 0, activation, batch_first=True, norm_first=norm_first
    )
    encoder, x = (
        nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval(),
        torch.randn(2, 5, 16),
    )
    padding, causal = torch.arange(5) > torch.tensor([[4], [2]]), torch.ones(5, 5).triu(1).bool()
    attend = encoder.layers[0].self_attn

    def function(x):
        masked = encoder(x, src_key_padding_mask=padding), encoder(x, causal, is_causal=False)
        return encoder(x), masked, attend(x, x, x, padding)

    with torch.no_grad():
        assert_close(compiled(function)(x), function(x))


def test_interpolation_is_taken_whole(monkeypatch):
    ops, decompositions = [], compiled_graph.Decompositions

    def watched(module):
        ops.extend(str(node.target) for node in module.graph.nodes)
        return decompositions(module)

    def function(x):
        resize = nn.functional.interpolate
        return resize(x, scale_factor=2), resize(x, size=(5, 7), mode="bilinear")

    monkeypatch.setattr(compiled_graph, "Decompositions", watched)
    agrees(function, torch.randn(2, 3, 4, 6), dynamic=True)
    assert {"aten.upsample_nearest2d.vec", "aten.upsample_bilinear2d.vec"} <= {*ops}


def test_a_graph_for_a_gpu(gpu, compiles, monkeypatch):
    """The tensors stay on the host, so that a torch without CUDA serves."""
    monkeypatch.setattr(compiled_graph, "_device_of", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    network, x = small_network(), torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last)
    assert_close(compiled(network)(x), network(x), atol=1e-4, rtol=1e-4)
    assert artifact_of(compiles[0]).device is not None


def test_one_error_lists_the_unsupported_ops_with_their_lines():
    def function(x):
        values = torch.linalg.svdvals(x)
        return torch.fft.fft(values)

    with pytest.raises(Exception, match="not supported") as caught:
        compiled(function)(torch.randn(3, 3))
    text, first = str(caught.value), function.__code__.co_firstlineno
    assert f"test_backend.py:{first + 1}: values = torch.linalg.svdvals(x)" in text
    assert f"test_backend.py:{first + 2}: return torch.fft.fft(values)" in text


def test_an_index_out_of_range_is_an_error():
    ours, x = compiled(lambda x, i: (x[i], x.gather(0, i.abs() - 1))), torch.arange(4.0)
    assert_close(ours(x, torch.tensor([-1, 2])), (torch.tensor([3.0, 2]), torch.tensor([0.0, 1])))
    for index in (4, 0):
        with pytest.raises(anyshape.InputError, match="out of"):
            ours(x, torch.tensor([index, 2]))
