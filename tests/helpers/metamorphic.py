"""Metamorphic testing: random changes to an ONNX model that keep its results.

Each takes a graph and the arrays for its inputs by name, and changes both in place.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tests.helpers.node_cases import make_symbolic

_OLDEST_OPSET = 13
"""In which all the ops that are added here mean what they do now."""


def rewrite_equivalently(rng, model, arrays):
    """Changes the model in place, and gives the arrays for the inputs that it then has."""
    graph = model.graph
    feeds = {item.name: array for item, array in zip(graph.input, arrays, strict=True)}
    is_recent = model.opset_import[0].version >= _OLDEST_OPSET
    if rng.random() < 0.5:
        make_symbolic(model)
    for item in list(graph.input):
        change = rng.choice([None, _make_constant, *[_take_from_sizes] * 2 * is_recent])
        if change is not None:
            change(graph, feeds, item)
    for level in range(rng.randrange(3) if is_recent else 0):
        rng.choice([_in_branch, _in_loop, _in_function])(rng, model, feeds, f"level{level}")
    return [feeds[item.name] for item in graph.input]


def _make_constant(graph, feeds, item):
    graph.initializer.append(numpy_helper.from_array(feeds[item.name], item.name))
    graph.input.remove(item)


def _take_from_sizes(graph, feeds, item):
    """A few small whole numbers become the sizes of an empty input, less an offset."""
    array, name, offset = feeds[item.name], item.name, 100
    if not 0 < array.size <= 6 or not np.isin(array, range(-offset, offset)).all():
        return
    sizes = array.astype(np.int64).ravel() + offset
    symbols = [f"{name}_size{i}" for i in range(array.size)]
    _add_input(graph, feeds, f"{name}_empty", np.zeros([*sizes, 0], bool), [*symbols, 0])
    positions = np.arange(array.size).reshape(array.shape)
    nodes = [
        _constant(f"{name}_offset", np.int64(offset)),
        _constant(f"{name}_positions", positions),
        helper.make_node("Shape", [f"{name}_empty"], [f"{name}_shape"]),
        helper.make_node("Gather", [f"{name}_shape", f"{name}_positions"], [f"{name}_sizes"]),
        helper.make_node("Sub", [f"{name}_sizes", f"{name}_offset"], [f"{name}_numbers"]),
        helper.make_node("Cast", [f"{name}_numbers"], [name], to=item.type.tensor_type.elem_type),
    ]
    _set_nodes(graph, [*nodes, *graph.node])
    graph.input.remove(item)


def _in_branch(rng, model, feeds, name):
    graph = model.graph
    _add_input(graph, feeds, name, np.array(rng.random() < 0.5))
    body = helper.make_graph(graph.node, name, [], graph.output)
    results = _rename_outputs(graph, name)
    _set_nodes(graph, [helper.make_node("If", [name], results, then_branch=body, else_branch=body)])


def _in_loop(rng, model, feeds, name):
    """Each iteration gives the results as a row, and the last row is taken."""
    graph = model.graph
    _add_input(graph, feeds, name, np.array(rng.choice([1, 2, 17])))
    step, going, again = (onnx.ValueInfoProto(name=f"{name}_{x}") for x in ("i", "going", "again"))
    # Unless its condition is only handed on, a loop cannot know its number of rows ahead.
    ending = rng.choice([("Identity", [going.name]), ("Or", [going.name] * 2)])
    nodes = [*graph.node, helper.make_node(*ending, [again.name])]
    body = helper.make_graph(nodes, name, [step, going], [again, *graph.output])
    results = _rename_outputs(graph, name)
    stacks = [f"{result}_rows" for result in results]
    nodes = [
        helper.make_node("Loop", [name, ""], stacks, body=body),
        _constant(f"{name}_last", np.int64(-1)),
    ]
    for stack, result in zip(stacks, results, strict=True):
        nodes.append(helper.make_node("Gather", [stack, f"{name}_last"], [result]))
    _set_nodes(graph, nodes)


def _in_function(rng, model, feeds, name):
    graph = model.graph
    inputs = [item.name for item in (*graph.input, *graph.initializer)]
    outputs = [item.name for item in graph.output]
    function = helper.make_function("local", name, inputs, outputs, graph.node, model.opset_import)
    model.functions.append(function)
    _set_nodes(graph, [helper.make_node(name, inputs, outputs, domain="local")])


def _constant(name, array):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(array)))


def _add_input(graph, feeds, name, array, shape=()):
    type = TensorProto.BOOL if array.dtype == bool else TensorProto.INT64
    graph.input.append(helper.make_tensor_value_info(name, type, shape))
    feeds[name] = array


def _rename_outputs(graph, suffix):
    for item in graph.output:
        item.name = f"{item.name}_{suffix}"
    return [item.name for item in graph.output]


def _set_nodes(graph, nodes):
    copies = onnx.GraphProto(node=nodes).node
    del graph.node[:]
    graph.node.extend(copies)
