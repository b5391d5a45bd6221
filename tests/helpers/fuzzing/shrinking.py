"""Makes a failing case as small as it can be while it fails in the same way."""

import onnx
from tests.helpers.fuzzing.graph import case_of, names_read
from tests.helpers.fuzzing.oracle import evaluate

_MOST_NUMBERS_SHOWN = 12


def shrunk(case, still_fails):
    while smaller := next(filter(still_fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case):
    """Those that end earlier, then those that take what a node gave as an input."""
    graph = case.model.graph
    nodes, outputs = list(graph.node), [item.name for item in graph.output]
    runs = [evaluate(graph, feeds) for feeds in case.runs]

    def variant(nodes, outputs):
        made = {name for node in nodes for name in node.output}
        given = {item.name for item in graph.initializer} | made
        inputs = {name: [run[name] for run in runs] for name in runs[0] if name not in given}
        return case_of(nodes, inputs, graph.initializer, outputs, case.quantize)

    sequences = {name for name, array in runs[0].items() if array.dtype == object}
    for name in (name for node in nodes for name in node.output):
        if [name] != outputs and name not in sequences:
            yield variant(nodes, [name])
    for name in outputs if len(outputs) > 2 else ():
        yield variant(nodes, [other for other in outputs if other != name])
    read = {name for node in nodes for name in names_read(node)}
    for node in reversed(nodes):
        if read.intersection(node.output) and not {*outputs, *sequences}.intersection(node.output):
            yield variant([other for other in nodes if other is not node], outputs)


def as_text(case):
    """ONNX's text syntax, with the larger weights' numbers left out."""
    graph = onnx.GraphProto()
    graph.CopyFrom(case.model.graph)
    for weight in graph.initializer:
        if onnx.numpy_helper.to_array(weight).size > _MOST_NUMBERS_SHOWN:
            weight.ClearField("raw_data")
    return onnx.printer.to_text(graph)
