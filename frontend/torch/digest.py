"""A hash of all that the compile of an ExportedProgram depends on."""

from __future__ import annotations

from typing import Any

import torch
import xxhash
from torch import fx
from torch.utils import _pytree as pytree

from anyshape.frontend.torch.decompositions import shape_env_of
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.symbols import expr_of
from anyshape.frontend.torch.tensors import elements_of


def program_digest(program: Any) -> str | None:
    """Gives None for an ExportedProgram with other packages' ops, whose code may be edited."""
    checksum, tensors = xxhash.xxh3_128(), {**program.state_dict, **program.constants}
    parts: list[object] = [torch.__version__, program.graph_signature, program.call_spec]
    parts += [program.range_constraints, getattr(program, "_guards_code", ())]
    parts.append(shape_env_of(program.graph_module).source_name_to_debug_name)
    for name, module in program.graph_module.named_modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if getattr(node.target, "namespace", "aten") not in ("aten", "prims", "higher_order"):
                return None
            fakes = [_described(fake) for fake in pytree.tree_leaves(node.meta.get("val"))]
            target = (
                node.target
                if hasattr(node.target, "namespace")
                else node._pretty_print_target(node.target)
            )
            parts.append((name, node.name, str(target), node.args, node.kwargs, fakes))
            parts.append(node.meta.get("stack_trace"))
            if isinstance(held := getattr(module, str(node.target), None), torch.Tensor):
                tensors[f"{name} {node.target}"] = held
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            return None
        try:
            parts.append((name, xxhash.xxh3_128_hexdigest(elements_of(tensor).tobytes())))
        except UnsupportedError:
            return None
    checksum.update(ascii(parts).encode())
    return checksum.hexdigest()


def _described(fake: Any) -> object:
    if not isinstance(fake, torch.Tensor):
        return expr_of(fake)
    strides = fake.stride() if fake.layout == torch.strided and not fake.is_nested else ()
    return fake.dtype, [expr_of(size) for size in (*fake.shape, *strides)]
