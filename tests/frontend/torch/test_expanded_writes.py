"""A write through an `expand` gives what eager does, or is refused. torch would get it wrong."""

from contextlib import nullcontext

import pytest

torch = pytest.importorskip("torch")

from torch._dynamo.exc import BackendCompilerFailed  # noqa: E402
from torch._higher_order_ops import map as map_rows  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import anyshape  # noqa: E402
from anyshape.dynamo import backend  # noqa: E402

X = torch.tensor([[1e10, 2, 3], [-4, 5, torch.inf]])


def through_export(function):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    sizes = dict.fromkeys([0, 1], torch.export.Dim.AUTO)
    program = torch.export.export(Module(), (X,), dynamic_shapes=[sizes])
    return torch.from_numpy(anyshape.compile(program)(X))


def through_dynamo(function, mode=nullcontext):
    torch.compiler.reset()
    try:
        with mode():
            return torch.compile(function, backend=backend, fullgraph=True)(X)
    except BackendCompilerFailed as error:
        raise error.inner_exception from None


def in_inference_mode(function):
    return through_dynamo(function, torch.inference_mode)


ROUTES = pytest.mark.parametrize("route", [through_export, through_dynamo, in_inference_mode])


def on_a_copy(write):
    def function(x):
        y = x * 1
        write(y)
        return y

    return function


REPEATED = {
    "zero_": lambda y: y[:, :1].expand_as(y)[0].zero_(),
    "setitem": lambda y: y[0].expand(4, -1).__setitem__((1, 0), 1),
    "inplace=": lambda y: functional.relu(y.broadcast_to(2, *y.shape)[0], inplace=True),
    "out=": lambda y: torch.neg(y[0], out=torch.broadcast_tensors(y[1], y)[0].unbind()[0]),
    "meshgrid": lambda y: torch.meshgrid(y[0], y[1], indexing="ij")[0].T[0].fill_(1),
}


@ROUTES
@pytest.mark.parametrize("name", REPEATED)
def test_a_write_through_repeated_elements_is_refused_at_its_line(route, name):
    with pytest.raises(anyshape.CompileError, match="write in place through an expand") as error:
        route(on_a_copy(REPEATED[name]))
    # An export records only the lines of `forward`.
    line = "return function(x)" if route is through_export else f'"{name}": lambda y'
    assert line in str(error.value).splitlines()[-1]


@ROUTES
def test_other_writes_beside_an_expand_are_as_in_eager(route):
    def function(x):
        y = x * 1
        y.expand(1, *y.shape).contiguous()[0, 0, 0] = 1
        y.expand_as(x)[1, 0] = 7
        column = y[:, :1].expand_as(y)
        y.add_(1)
        column.clone().mul_(2)
        copies = column.reshape(-1).mul_(3), column.contiguous().sub_(1)
        grids = torch.meshgrid(y[0], y[1], indexing="ij")
        chosen = torch.cond(y[0, 0] > 0, torch.neg, torch.abs, (y,))
        return torch.cat([part.flatten() for part in (y, column, *copies, *grids, chosen)])

    assert_close(route(function), function(X), rtol=0, atol=0)


def in_a_branch(function):
    return lambda x: torch.cond(x[0, 0] > 0, function, torch.neg, (x,))


def in_a_loop(function):
    def looped(x):
        return torch.while_loop(
            lambda i, _: i < 2, lambda i, y: (i + 1, function(y)), (torch.tensor(0), x)
        )[1]

    return looped


def in_a_map(function):
    return lambda x: map_rows(function, torch.stack([x, x]))


@pytest.mark.parametrize("route", [through_export, through_dynamo])
@pytest.mark.parametrize("within", [in_a_branch, in_a_loop, in_a_map])
def test_the_same_holds_in_a_subgraph(route, within):
    with pytest.raises(anyshape.CompileError, match="write in place through an expand"):
        route(within(on_a_copy(REPEATED["zero_"])))
    plain = on_a_copy(lambda y: y.expand(1, *y.shape)[0, 0].fill_(1))
    y = route(within(plain))
    assert_close(y, plain(X).expand_as(y), rtol=0, atol=0)
