"""From an ExportedProgram to a relax module."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree
from xdsl.dialects.builtin import ModuleOp

from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.decompositions import Decompositions, outputs_of, shape_env_of
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.expanded_writes import ExpandedWrites, expansions
from anyshape.frontend.torch.guards import require_guard
from anyshape.frontend.torch.importer import Port, Signature, import_graph
from anyshape.frontend.torch.node import by_name
from anyshape.frontend.torch.symbols import Symbols
from anyshape.runtime.errors import CompileError

NEXT = ".next"
"""Ends the name of the output that is the new value of a mutated input or buffer."""
_RETURNED = OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT
_ASSUMED_LEAST = 2
"""torch traces every size as if it were this or more, and does not check that."""


def import_program(given: Any) -> ModuleOp:
    """Reads an ExportedProgram, which its callers know only by its name, as torch is an extra."""
    # A program that was loaded has its guards only as text.
    has_own_guards = bool(shape_env_of(given.graph_module).guards)
    program = _functional(given)
    decompositions = Decompositions(program.graph_module)
    inputs, constants = _inputs(program)
    outputs = _outputs(program, _output_names(given))
    if not outputs:
        raise CompileError("the program has no outputs")
    shape_env = shape_env_of(program.graph_module)

    def constrain(symbols: Symbols, values: Mapping[fx.Node, Any]) -> None:
        for expr, bounds in program.range_constraints.items():
            if symbols.knows(expr):
                is_assumed = expr.is_Symbol and bounds.lower == _ASSUMED_LEAST
                symbols.require_range(expr, bounds.lower * int(not is_assumed), bounds.upper)
        by_path = _by_path(program, values)
        for code in getattr(given, "_guards_code", ()):
            with suppress(*([UnsupportedError] if has_own_guards else [])):
                require_guard(code, by_path)
        # These include what the decompositions have assumed.
        for guard in (guard.expr for guard in shape_env.guards if symbols.knows(guard.expr)):
            numbers.require(symbols.number(guard), f"the program was traced for {guard}")

    signature = Signature(inputs, constants, outputs, _symbol_names(shape_env))
    return import_graph(program.graph_module, decompositions, signature, constrain)


def _functional(program: ExportedProgram) -> ExportedProgram:
    """Has torch trace the program again, if it writes in place or turns autocast on."""
    graphs = (x.graph for x in program.graph_module.modules() if isinstance(x, fx.GraphModule))
    if not any(_has_effect(node) for graph in graphs for node in graph.nodes):
        return program
    watching = ExpandedWrites() if expansions(program.graph_module) else nullcontext()
    try:
        with warnings.catch_warnings(action="ignore"), watching:
            return program.run_decompositions({})
    except CompileError:
        raise
    except Exception as error:  # Tracing runs any of torch's code.
        cause = str(error).strip().partition("\n")[0]
        raise CompileError(f"torch cannot remove the program's writes in place: {cause}") from None


def _has_effect(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target is torch.ops.higher_order.wrap_with_autocast and bool(node.args[2])
    if node.target._schema.is_mutable:
        return True
    # The norms update their running statistics, although their schemas do not say so.
    arguments = by_name(node)
    is_training = arguments.get("training") or arguments.get("use_input_stats")
    is_functional = "functional" in node.target.name()
    return bool(is_training) and arguments.get("running_mean") is not None and not is_functional


def _inputs(program: ExportedProgram) -> tuple[dict[fx.Node, Port], dict[fx.Node, Any]]:
    """Gives the parameters and the constants. A mutated buffer follows the user's inputs."""
    signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
    mutated = {spec.target for spec in signature.output_specs}
    inputs, buffers, constants = dict[fx.Node, Port](), dict[fx.Node, Port](), dict[fx.Node, Any]()
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if isinstance(spec.arg, ConstantArgument):
            constants[node] = spec.arg.value
        elif spec.kind is InputKind.USER_INPUT:
            inputs[node] = Port(spec.arg.name)
        elif spec.target is not None and spec.target in mutated:
            buffers[node] = Port(spec.target)
        elif spec.target in stored:
            constants[node] = stored[spec.target]
    return inputs | buffers, constants


def _outputs(program: ExportedProgram, names: list[str]) -> list[tuple[Any, Port]]:
    """Gives the user's outputs that are not None, and then the new values of what is mutated."""
    specs, values = program.graph_signature.output_specs, outputs_of(program.graph)
    pairs = list(zip(specs, values, strict=True))
    own = zip((x for spec, x in pairs if spec.kind in _RETURNED), names, strict=True)
    outputs = [(x, Port(name)) for x, name in own if isinstance(x, fx.Node | int | float)]
    mutated = (
        (spec.target, x) for spec, x in pairs if spec.kind not in (*_RETURNED, OutputKind.TOKEN)
    )
    return outputs + [(x, Port(f"{name}{NEXT}")) for name, x in mutated]


def _output_names(program: ExportedProgram) -> list[str]:
    """An output is called after its keys in dictionaries and classes, or else after its node."""
    specs = program.graph_signature.output_specs
    own = [x.arg.name for x in specs if x.kind in _RETURNED]
    structure, names = program.call_spec.out_spec, list[str]()
    for node_name, keys in zip(
        own, _keys(structure) if structure else [[]] * len(own), strict=True
    ):
        is_named = any(isinstance(key, str) for key in keys)
        name = ".".join(map(str, keys)) if is_named else node_name or "output"
        while name in names:
            name += f".{len(names)}"
        names.append(name)
    return names


def _keys(structure: Any) -> Iterator[list[Any]]:
    """Yields the path to each leaf. It needs no class of the user's, which a file may lack."""
    if structure.is_leaf():
        yield []
        return
    children, context = structure.children(), structure.context
    keys = getattr(context, "_fields", context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # A dataclass lists its fields, and then those that are None.
    if not isinstance(keys, list | tuple) or len(keys) != len(children):
        keys = range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from ([key, *rest] for rest in _keys(child))


def _by_path(program: ExportedProgram, values: Mapping[fx.Node, Any]) -> dict[str, Any]:
    """Gives the user's inputs under each spelling that a guard may have for them."""
    placeholders = program.graph.find_nodes(op="placeholder")
    pairs = zip(placeholders, program.graph_signature.input_specs, strict=True)
    flat = [values[node] for node, spec in pairs if spec.kind is InputKind.USER_INPUT]
    structure, signature = program.call_spec.in_spec, program.module_call_graph[0].signature
    assert structure is not None
    args, kwargs = pytree.tree_unflatten(range(len(flat)), structure)
    named: dict[str, Any] = dict(
        zip((signature and signature.forward_arg_names) or (), args, strict=False)
    )
    scope = {"flat_args": list(range(len(flat))), "args": args, "kwargs": kwargs}
    starred: dict[str, dict[int, Any]] = {}
    # The elements of `*xs` are called `xs_0`, `xs_1` and so on.
    for name, argument in named.items():
        stem, _, number = name.rpartition("_")
        if number.isdecimal():
            starred.setdefault(stem, {})[int(number)] = argument
    paths, _ = pytree.tree_flatten_with_path(scope | starred | named | kwargs)
    return {f"L{pytree.keystr(path)}": flat[position] for path, position in paths}


def _symbol_names(shape_env: Any) -> dict[Any, str]:
    """Finds the names of the user's `Dim`s, which a file does not keep."""
    names: dict[Any, str] = {}
    for symbol, sources in shape_env.var_to_sources.items():
        found = (shape_env.source_name_to_debug_name.get(source.name) for source in sources)
        name = next((name for name in found if name and name.isidentifier()), None)
        if name and name not in names.values() and shape_env.replace(symbol) == symbol:
            names[symbol] = name
    return names
