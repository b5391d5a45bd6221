"""Pages of `anyshape explore`, and the reports in them."""

import base64
import gzip
import json
import re

import onnx

from anyshape.tools.cli import main

NODE = "</script><b>"
SYMBOL = "<!--<b>rows"
HEADER = '<ir_version: 9, opset_import: ["" : 18]>\n'
_DIAMOND = f"""diamond (float[n, 16] x, float[16, 32] w, float[32, 8] v) => (float[n, 8] y) {{
  [first] p = MatMul(x, w)
  [left] a = Relu(p)
  [right] b = Neg(p)
  ["{NODE}"] s = Add(a, b)
  [second] q = MatMul(s, v)
  [last] y = Softmax(q)
}}"""


def onnx_file(folder, graph):
    (path := folder / "model.onnxtxt").write_text(HEADER + graph, encoding="utf-8")
    return path


def explore(source, folder, *options):
    """Gives the page's path, and its report."""
    page = folder / "report.html"
    assert main(["explore", str(source), "-o", str(page), *options]) == 0
    (data,) = re.findall(r'<script id="report"[^>]*>(.*?)</script>', page.read_text("utf-8"))
    return page, json.loads(gzip.decompress(base64.b64decode(data)))


def explore_diamond(folder, *options):
    """Its file, a node and a symbol have names that look like markup. Also gives the file."""
    model = onnx.parser.parse_model(HEADER + _DIAMOND)
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.shape.dim[0].dim_param = SYMBOL
    onnx.save(model, path := folder / "<b>$data.onnx")
    return path, *explore(path, folder, "--dim", f"{SYMBOL}=64", *options)
