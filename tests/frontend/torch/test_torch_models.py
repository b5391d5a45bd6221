"""Architectures from transformers agree with eager through both routes, at three shapes each."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers.models.bert.modeling_bert", exc_type=ImportError)

from tests.helpers.torch_models import ARCHITECTURES  # noqa: E402

import anyshape  # noqa: E402
from anyshape.dynamo import backend  # noqa: E402

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_exported(name):
    architecture = ARCHITECTURES[name]
    module = architecture.model()
    inputs = [architecture.feeds(*shape) for shape in architecture.shapes]
    shapes = architecture.dynamic_shapes()
    model = anyshape.compile(torch.export.export(module, (), inputs[0], dynamic_shapes=shapes))
    for feeds in inputs:
        names = [port.name for port in model.outputs]
        actual = dict(zip(names, map(torch.from_numpy, model.run(None, feeds)), strict=True))
        torch.testing.assert_close(actual, dict(module(**feeds)), **CLOSE)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_compiled(name):
    architecture, graphs = ARCHITECTURES[name], []

    def counting(graph, inputs):
        graphs.append(graph)
        return backend(graph, inputs)

    torch.compiler.reset()
    module = architecture.model()
    ours = torch.compile(module, backend=counting, fullgraph=True)
    for shape in architecture.shapes:
        feeds = architecture.feeds(*shape)
        for x in feeds.values():
            torch._dynamo.maybe_mark_dynamic(x, list(architecture.varying))
        torch.testing.assert_close(dict(ours(**feeds)), dict(module(**feeds)), **CLOSE)
    assert len(graphs) == 1
