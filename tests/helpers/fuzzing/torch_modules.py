"""Random torch modules against eager, through `torch.export` or through `torch.compile`.

A module is written as text, a line at a time. A line that eager refuses at any size is declined.
"""

import copy
import warnings
from functools import partial
from random import Random

import numpy as np
import torch
from tests.helpers.fuzzing.checking import Fault, compiling, fault_of, settings_for
from tests.helpers.fuzzing.oracle import unexplained
from tests.helpers.fuzzing.values import FLAWS, roughen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import anyshape
from anyshape.dynamo import backend

_SIZES = [(3, 6), (2, 17), (5, 4), (2, 65), (1, 9)]
"""Of the batch and the length. The first is the one that is traced."""
_WIDTHS = [2, 3, 4, 8, 12, 17, 33]
_FORMULAS = {"gelu", "softplus", "elu", "hardswish", "hardsigmoid", "mish"}
_LOGARITHMS = {"_log_softmax", "logsumexp"}
_LINES = """
F.{one("relu gelu silu softplus elu hardswish hardsigmoid mish leaky_relu relu6")}({a})
torch.{one("tanh sigmoid sin erf abs neg square")}({a})
F.gelu({a}, approximate="tanh")
torch.{one("rsqrt log sqrt reciprocal")}({a}.abs() + 0.5)
{a}.clamp({one("-0.5 None")}, 1)
{a} {one("+ - *")} {one(f"{b} {b} 2 0.5 {a}.shape[{d}]")}
torch.{one("add sub")}({a}, {b}, alpha=2)
torch.{one("maximum minimum")}({a}, {b})
{a} / ({b}.abs() + 1)
{a} * {weight(last)} + {weight(last)}
torch.where(x > 0, {a}, {one(f"{b} 0.0")})
{a}.masked_fill(x[..., :1] <= 0, -2.0)
{a} + torch.arange({a}.shape[-2])[:, None] {one("% //")} 3
{a} * (x > 0).sum({d}, keepdim=True)
{a}.{one("sum mean amax amin logsumexp")}({d}, keepdim={flag})
{a} - {a}.{one("mean amax")}({d}, keepdim=True)
{a}.{one("var std")}({d}, keepdim={flag}, correction=0)
{a}.{one("softmax log_softmax cumsum")}({d})
F.normalize({a}, dim={d}, eps=0.1)
F.layer_norm({a}, [{last}], {weight(last)}, {one(f"None {weight(last)}")}, 1e-3)
F.rms_norm({a}, [{last}], {weight(last)}, 1e-3)
F.group_norm({a}.mT, {one(f"1 {last}")}, {weight(last)}, {weight(last)}, 1e-3).mT
F.batch_norm({a}.mT, {weight(last)}.detach(), {weight(last)}.detach().abs(), eps=0.1).mT
F.linear({a}, {weight(width, last)}, {one(f"None {weight(width)}")})
F.linear({a}, {weight(last, last)}) + {a}
{a} @ {b}.mT
torch.einsum("bnc,bnd->bcd", {a}, {b})
F.scaled_dot_product_attention({a}[:, None], {b}[:, None], {b}[:, None], is_causal={flag})[:, 0]
F.scaled_dot_product_attention({a}, {a}, {b}, attn_mask=x[:, None, :, 0])
F.conv1d({a}.mT, {weight(width, last, 3)}, stride={k}, padding={one("0 1 2")}).mT
F.conv1d({a}.mT, {weight(last, 1, 3)}, padding="same", dilation={k}, groups={last}).mT
F.conv2d({a}[:, None], {weight(3, 1, 3, 2)}, {weight(3)}, {k}, 1).flatten(1, 2)
F.conv_transpose1d({a}.mT, {weight(last, width, 3)}, stride={k}).mT
F.{one("max avg")}_pool1d({a}.mT, {one("2 3")}, {k}, {one("0 1")}, ceil_mode={flag}).mT
F.adaptive_avg_pool1d({a}.mT, {k}).mT
F.interpolate({a}.mT, scale_factor=2, mode="{one("nearest linear")}").mT
F.pad({a}, (0, 1, {k}, 0), mode="{one("constant replicate reflect")}")
F.embedding((x > 0).sum(-1) % 3, {weight(3, width)})
{a}.transpose({d}, {e})
{a}.{one("flatten(0,1) flatten(1) unsqueeze(1) contiguous() clone() tril() triu(1)")}
{a}.reshape({a}.shape[0], -1, {one("1 2 3")})
{a}[{one(":,1: :,::2 ...,:-1 :,-1 0 :,None ...,1::3 :,-3: :,[0,-1]")}]
{a}.{one("flip roll")}({one(f"[{d}] {k},{d}")})
{a}.repeat_interleave(2, {d})
{a}[:, :1].expand_as({a})
torch.{one("cat stack")}([{a}, {b}], {d})
{a}.chunk(2, -1)[{one("0 1")}]
{a}.sort({d}, descending={flag}).values
{a}.topk(2, {d}).values
{a}.gather({d}, x.argmax({d}, keepdim=True))
{a}.{one("half double")}().float()
{a}.{one("add_(1) mul_(0.5) relu_() clamp_(-1,1)")}
{a}[{one(":,1: ...,0 0 :,::2")}].{one("mul_(2) zero_() add_(1)")}
{a}.mT[:, 0].copy_({b}[..., -1] * 2)
self.total.add_({a}.mean())
""".strip().splitlines()
"""Each is an f-string. `a` and `b` are values, `d` and `e` axes, and `last` is `a`'s last size."""


class _Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))


def _with_forward(module, lines, results):
    """Gives a copy of the module with that code, and the code."""
    body = "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)},"])
    text, names = f"def forward(self, x, y):\n{body}", {"torch": torch, "F": torch.nn.functional}
    exec(text, names)
    module = copy.deepcopy(module)
    module.__class__ = type("Random", (_Module,), {"forward": names["forward"]})
    return module, text


def _inputs(random, numbers):
    width, flaw = random.choice(_WIDTHS), random.choice(FLAWS) if random.random() < 0.3 else None

    def tensor(sizes):
        array = numbers.standard_normal([*sizes, width])
        if flaw:
            roughen(numbers, array, np.float16, flaw)
        return torch.from_numpy(array).float()

    return [(tensor(sizes), tensor(sizes)) for sizes in _SIZES]


def _line(random, numbers, module, shapes):
    """`shapes` has each value's shape in each run."""

    def weight(*shape):
        name = f"p{len(list(module.parameters()))}"
        array = numbers.standard_normal(shape) * np.prod(shape[1:]) ** -0.5
        setattr(module, name, torch.nn.Parameter(torch.from_numpy(array).float()))
        return f"self.{name}"

    a = random.choice(list(shapes)[-random.choice([1, 1, 3]) :])
    b = random.choice([name for name in shapes if shapes[name] == shapes[a]])
    shape = shapes[a][0] or [1]
    d, e = (random.randrange(-len(shape), len(shape)) for _ in "de")
    names = {"a": a, "b": b, "d": d, "e": e, "last": shape[-1], "weight": weight}
    names |= {"width": random.choice(_WIDTHS), "k": random.randint(1, 3)}
    names |= {"flag": random.random() < 0.5, "one": lambda words: random.choice(words.split())}
    return eval(f"f'''{random.choice(_LINES)}'''", names)


def random_module(seed):
    """Gives the module, its code, and the inputs of each run."""
    random, numbers = Random(seed), np.random.default_rng(seed)
    runs, module, lines = _inputs(random, numbers), _Module(), []
    shapes, count = {name: [x.shape for x, _ in runs] for name in "yx"}, random.randint(2, 5)
    while len(lines) < count:
        name, trial = f"v{len(lines)}", copy.deepcopy(module)
        line = f"{name} = {_line(random, numbers, trial, shapes)}"
        longer, _ = _with_forward(trial, [*lines, line], [name])
        try:
            results = [_called(longer, longer, run)[0] for run in runs]
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
            continue
        if all(0 < y.numel() < 50_000 and y.abs().max() < 1e8 for y in results):
            module, lines, shapes[name] = trial, [*lines, line], [y.shape for y in results]
    results = dict.fromkeys([name, random.choice(list(shapes)[2:])])
    return *_with_forward(module, lines, results), runs


def _called(function, module, inputs):
    """The results, then the inputs and the buffer as the call leaves them."""
    inputs = [x.clone() for x in inputs]
    module.total.zero_()
    with torch.no_grad():
        return [x.clone() for x in (*function(*inputs), *inputs, module.total)]


class _Rounding(TorchDispatchMode):
    """Moves the operands and results of each op as far as its rounding errors might."""

    def __init__(self, noise):
        super().__init__()
        self._noise = noise

    def _move(self, x, relative, absolute=0):
        if x.is_floating_point():
            steps = torch.from_numpy(np.asarray(self._noise.uniform(-1, 1, x.shape)))
            x += (steps * (x.abs() * relative + absolute)).nan_to_num(0, 0, 0)
        return x

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.is_view or "view" in op.name():
            return op(*args, **kwargs or {})
        shapes = [x.shape for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        error = 2**-23 * (8 + max((size for shape in shapes for size in shape), default=0) / 2)
        if op._schema.is_mutable:
            return self._move(op(*args, **kwargs or {}), error)
        name = op.overloadpacket.__name__
        floor = error if name in _LOGARITHMS else torch.finfo().smallest_normal
        floor = error * (1 + args[0].abs()) if name in _FORMULAS else floor
        args = tree_map_only(torch.Tensor, lambda x: self._move(x.clone(), error), args)
        move = partial(self._move, relative=error, absolute=floor)
        return tree_map_only(torch.Tensor, move, op(*args, **kwargs or {}))


def _arrays(tensors):
    return {f"result {i}": np.asarray(x) for i, x in enumerate(tensors)}


def _difference(module, inputs, results):
    def trial(noise):
        with _Rounding(noise):
            tensors = _called(module, module, inputs)
        return _arrays(tensors)

    return unexplained(_arrays(results), _arrays(_called(module, module, inputs)), trial)


def _through_export(module, runs, options):
    sizes = dict.fromkeys([0, 1], torch.export.Dim.AUTO)
    example = tuple(x.clone() for x in runs[0])
    program = torch.export.export(copy.deepcopy(module), example, dynamic_shapes=(sizes, sizes))
    model = anyshape.compile(program, **options)
    for inputs in runs[:-1]:  # Export takes it that no size is 1.
        given = {"x": inputs[0].numpy(), "y": inputs[1].numpy(), "total": np.zeros((), "f")}
        try:
            results = model.run(None, {port.name: given[port.name] for port in model.inputs})
        except anyshape.InputError as error:
            try:
                program.module()(*(x.clone() for x in inputs))
            except (AssertionError, RuntimeError):
                continue  # The export holds only for other sizes.
            raise error from None
        named = dict(zip((port.name for port in model.outputs), results, strict=True))
        after = [named.pop(f"{name}.next", before) for name, before in given.items()]
        yield inputs, [*named.values(), *after]


def _through_dynamo(module, runs, freezes):
    torch.compiler.reset()
    own, options = copy.deepcopy(module), {"freezing": freezes, "cache": False}
    compiled = torch.compile(own, backend=backend, dynamic=True, fullgraph=True, options=options)
    for inputs in runs[:3]:
        yield inputs, _called(compiled, own, inputs)


def _writes_expanded(module, inputs):
    """Tells whether eager writes to the memory of a view with repeated elements."""
    views = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if op is torch.ops.aten.expand.default and 0 in result.stride():
                views.append((result, args[0]._version))
            return result

    with Watcher():
        _called(module, module, inputs)
    return any(view._version > version for view, version in views)


def fault_in(seed):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    module, text, runs = random_module(seed)
    is_exported, freezes = seed % 2 == 0, seed % 3 == 0
    where = f"{'exported' if is_exported else f'torch.compile, {freezes=}'}\n{text}"
    try:
        with compiling(settings_for(seed)[0]) as options:
            if is_exported:
                calls = list(_through_export(module, runs, options))
            else:
                calls = list(_through_dynamo(module, runs, freezes))
    except Exception as error:
        is_refused = "write in place through an expand" in str(error)
        return None if is_refused and _writes_expanded(module, runs[0]) else fault_of(error, where)
    for inputs, results in calls:
        if detail := _difference(module, inputs, results):
            return Fault("wrong result", f"{where}at {list(inputs[0].shape)}: {detail}")
    return None
