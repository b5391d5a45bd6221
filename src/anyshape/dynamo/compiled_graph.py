"""A graph of ATen ops, as a function of torch's tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext
from torch.utils import _pytree as pytree

from anyshape.compiler import compile
from anyshape.dynamo.aliases import ending_of
from anyshape.dynamo.exchange import from_model, stored_order, to_model
from anyshape.dynamo.freezing import Frozen, Function
from anyshape.dynamo.options import Options
from anyshape.dynamo.placement import Placement, offsets, overlaps
from anyshape.frontend.torch.decompositions import Decompositions, shape_env_of
from anyshape.frontend.torch.importer import Port, Signature, import_graph, symbols_in_shapes
from anyshape.frontend.torch.node import by_name
from anyshape.frontend.torch.symbols import Symbols, expr_of
from anyshape.frontend.torch.views import base_of
from anyshape.runtime.collector import collector_paused
from anyshape.runtime.errors import CompileError
from anyshape.runtime.model import MAX_THREADS, Model, artifact_of

_LARGEST_SEED = 2**63 - 1


class CompiledGraph:
    """Takes the list of a graph's inputs, and gives its outputs."""

    _boxed_call = True

    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._module, self._options = module, options
        self._inputs = list(module.graph.find_nodes(op="placeholder"))
        self._computed, self._finish = ending_of(module.graph)
        self._device = _device_of(module)
        # This may add guards, which Dynamo collects once the back end returns.
        self._decompositions = Decompositions(module)
        self.assumed: list[Placement] = [overlaps] if _written_inputs() else []
        """What the graph takes for granted about where its inputs lie."""
        if _assumes_offsets(module):
            self.assumed.append(offsets)
        if options.freezing:
            self._function: Function = Frozen(_may_be_frozen(self._inputs), self._compile)
        else:
            self._function = self._compile({})

    def __call__(self, args: list[Any]) -> Any:
        with self._on_device():
            return self._finish(*args, *self._function(args))

    def _on_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._device.type == "cpu" else torch.cuda.device(self._device)

    def _compile(self, constants: Mapping[int, Any]) -> Function:
        if not self._computed and not _has_checks(self._module):
            return lambda _: []
        fakes = [node.meta.get("val") for node in self._inputs]
        passed = _passed(self._inputs, constants)
        signature = Signature(
            {self._inputs[i]: Port(self._inputs[i].name, stored_order(fakes[i])) for i in passed},
            {self._inputs[i]: x for i, x in constants.items()},
            [(x, Port(x.name, stored_order(x.meta["val"]))) for x in self._computed],
            seed="seed" if self._decompositions.is_random else None,
        )
        with collector_paused():
            program = import_graph(self._module, self._decompositions, signature, self._constrain)
        options, is_gpu = self._options, self._device.type == "cuda"
        tf32 = is_gpu and torch.backends.cuda.matmul.fp32_precision == "tf32"
        with self._on_device():
            first = compile(
                program,
                self._device.type,
                _threads(),
                cache=options.cache,
                tf32=tf32,
                quantize=options.quantize,
            )
        models = {_threads(): first}
        readers = [(i, to_model(fakes[i])) for i in passed]
        writers = [from_model(node.meta["val"]) for node in self._computed]

        def run(args: Sequence[Any]) -> list[Any]:
            threads = _threads()
            if (model := first if is_gpu else models.get(threads)) is None:
                model = models[threads] = Model(artifact_of(first), threads, {})
            arrays = [read(args[i]) for i, read in readers]
            if self._decompositions.is_random:
                # torch's generator then decides the numbers, so `torch.manual_seed` repeats them.
                arrays.append(torch.randint(_LARGEST_SEED, (), device="cpu").numpy())
            results = model(*arrays)
            results = (results,) if len(writers) == 1 else results
            return [write(x) for write, x in zip(writers, results, strict=True)]

        return run

    def _constrain(self, symbols: Symbols, _: Mapping[fx.Node, Any]) -> None:
        """Dynamo's guards check the ranges too, but knowing them keeps sizes simple."""
        for symbol, bounds in list(shape_env_of(self._module).var_to_range.items()):
            if symbol.is_integer and symbols.knows(symbol):
                symbols.require_range(symbol, bounds.lower, bounds.upper)


def _threads() -> int:
    return min(torch.get_num_threads(), MAX_THREADS)


def _has_checks(module: fx.GraphModule) -> bool:
    return any(node.op == "call_function" and not node.users for node in module.graph.nodes)


def _passed(inputs: Sequence[fx.Node], constants: Mapping[int, Any]) -> list[int]:
    """Lists the inputs that the model takes. It finds a number that is a size by itself."""
    fakes = {i: node.meta.get("val") for i, node in enumerate(inputs) if i not in constants}
    tensors = {i: x for i, x in fakes.items() if isinstance(x, torch.Tensor)}
    found = symbols_in_shapes(tensors.values())
    numbers = (
        i for i, x in fakes.items() if hasattr(x, "node") and expr_of(x).free_symbols - found
    )
    return sorted([*tensors, *numbers])


def _written_inputs() -> set[int]:
    context = TracingContext.try_get()
    infos = context.fw_metadata.input_info if context and context.fw_metadata else []
    return {i for i, info in enumerate(infos) if info.mutates_data or info.mutates_metadata}


def _may_be_frozen(inputs: Sequence[fx.Node]) -> list[int]:
    """Lists the tensors of fixed shape that the graph does not write."""
    written = _written_inputs()

    def is_fixed(fake: Any) -> bool:
        return isinstance(fake, torch.Tensor) and all(type(size) is int for size in fake.shape)

    return [
        i for i, node in enumerate(inputs) if i not in written and is_fixed(node.meta.get("val"))
    ]


def _device_of(module: fx.GraphModule) -> torch.device:
    """Gives the GPU on which any tensor lies, or else the CPU."""
    fakes = pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    devices = {x.device for x in fakes if isinstance(x, torch.Tensor) and x.device.type != "cpu"}
    if len(devices) > 1 or any(device.type != "cuda" for device in devices):
        listed = " and ".join(sorted(map(str, devices)))
        raise CompileError(f"a graph runs on the CPU or on one CUDA device, not on {listed}")
    return next(iter(devices), torch.device("cpu"))


def _assumes_offsets(module: fx.GraphModule) -> bool:
    """Tells whether an `as_strided` depends on where an input starts in its storage."""
    views = (x for x in module.graph.nodes if str(x.target).startswith("aten.as_strided"))
    bases = {base_of(x.args[0]) for x in views if by_name(x)["storage_offset"] is not None}
    return any(x.op == "placeholder" and type(x.meta["val"].storage_offset()) is int for x in bases)
