"""Which functions call which."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects import relax
from anyshape.dialects.function import functions
from anyshape.dialects.graphs import post_order


def callees_first(functions: Sequence[relax.FuncOp]) -> list[relax.FuncOp]:
    """Orders each function after those that it calls, as far as recursion allows."""
    return reached_from(functions, functions)


def reached_from(
    roots: Sequence[relax.FuncOp], functions: Iterable[relax.FuncOp]
) -> list[relax.FuncOp]:
    """Gives `roots` and those of `functions` that they lead to, callees first."""
    known = {function.symbol: function for function in functions}

    def callees(function: relax.FuncOp) -> list[relax.FuncOp]:
        names = [op.callee.string_value() for op in function.walk() if isinstance(op, relax.CallOp)]
        return [known[name] for name in reversed(names) if name in known]

    return post_order(roots, callees)


def call_sites(functions: Iterable[relax.FuncOp]) -> dict[str, list[relax.CallOp]]:
    """Finds the calls that these functions make, by the name of the callee."""
    sites: dict[str, list[relax.CallOp]] = defaultdict(list)
    for op in (op for function in functions for op in function.walk()):
        if isinstance(op, relax.CallOp):
            sites[op.callee.string_value()].append(op)
    return sites


def is_internal(function: relax.FuncOp) -> bool:
    """Whether only the module itself calls it. Even a private `@main` may be the entry."""
    is_private = function.sym_visibility == relax.PRIVATE
    return is_private and function.symbol != "main" and not function.initializer


def initializing_functions(module: ModuleOp) -> set[relax.FuncOp]:
    """Finds the initializer, and the functions that only it leads to."""
    everything = functions(module, relax.FuncOp).values()
    initializers = [function for function in everything if function.initializer]
    entries = [op for op in everything if not (is_internal(op) or op.initializer)]
    return set(reached_from(initializers, everything)) - set(reached_from(entries, everything))
