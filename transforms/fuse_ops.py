"""`fuse-ops`: joins calls of `te` functions into fewer kernels.

A call joins its immediate post-dominator, together with every call on the paths between them. So
diamonds fuse, and only a group's last value is used outside it: one that is also an output, or is
needed by anything else, ends its group. `plan_kernel` has the last word on each group.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import MAX_DEPTH, Stage, analysed_stages, plan_kernel
from anyshape.analysis.indexed_graph import NONE, IndexedGraph
from anyshape.dialects import relax, te
from anyshape.transforms.base import KernelPass, Rewriter, erase_dead_ops
from anyshape.transforms.kernel_library import KernelLibrary


class FuseOps(KernelPass):
    """Groups calls by post-dominator and by the kind that their bodies show.

    %t = call_dps @matmul0(%a, %b)
    %y = call_dps @relu0(%t)         ->   %y = call_dps @matmul_relu0(%a, %b)
    """

    name = "fuse-ops"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        # An unused call would keep its operands from fusing.
        erase_dead_ops(function)
        _Fusion(function, library).run()


@dataclass(frozen=True)
class _Call:
    op: relax.CallDpsOp
    stages: list[Stage]
    is_constant: bool


class _Fusion:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        self.library = library
        self.graph = IndexedGraph(function)
        self.tensors: dict[SSAValue, te.Tensor] = {}
        self.calls: dict[int, _Call] = {}
        constants = constant_values(function, library.functions)
        pinned = overwritten_values(function)
        for op in function.walk():
            if isinstance(op, relax.CallDpsOp) and library.can_replace(op, pinned):
                (output,) = library.inline(op, self.tensors)
                stages = analysed_stages(output, [self.tensors[value] for value in op.args])
                self.tensors[op.outputs[0]] = output
                call = _Call(op, stages, op.outputs[0] in constants)
                self.calls[self.graph.index[op]] = call
        self.groups = {node: [node] for node in sorted(self.calls)}
        """The members of each call's group, in post-DFS order."""

    def run(self) -> None:
        # A group that was refused may fit once its neighbour has grown.
        while sum(map(self._join_post_dominator, self.groups)):
            pass
        values = {tensor: value for value, tensor in self.tensors.items()}
        for node, members in self.groups.items():
            if node == members[-1] and len(members) > 1:
                self._replace([self.calls[member] for member in members], values)

    def _join_post_dominator(self, node: int) -> bool:
        target = self.graph.post_dominator[node]
        if target == NONE or self.groups[node][-1] != node:
            return False
        between = self._paths(node, target)
        members = sorted({member for on_path in between for member in self.groups[on_path]})
        stages = [stage for member in members for stage in self.calls[member].stages]
        if not members or plan_kernel(stages) is None:
            return False
        self.groups |= dict.fromkeys(members, members)
        return True

    def _paths(self, start: int, end: int) -> set[int]:
        """The calls from `start` to `end`, or nothing if one of them cannot be in its kernel."""
        first = self.calls[start]
        found, stack = {start}, [start]
        while stack:
            node = stack.pop()
            for user in () if node == end else self.graph.users[node]:
                call = self.calls.get(user)
                if call is None or call.op.parent is not first.op.parent or len(found) > MAX_DEPTH:
                    return set()
                # What is constant is computed once, not fused into what runs on every call.
                if call.is_constant != first.is_constant:
                    return set()
                if user not in found:
                    found.add(user)
                    stack.append(user)
        return found

    def _replace(self, calls: list[_Call], values: dict[te.Tensor, SSAValue]) -> None:
        last = calls[-1].op
        output = self.tensors[last.outputs[0]]
        inside = {stage.tensor for call in calls for stage in call.stages}
        read = {source for tensor in inside for source in tensor.sources}
        fused = self.library.call(
            {t: values[t] for t in read - inside}, output, last.outputs[0].type
        )
        failing = (call.op for call in calls if any(stage.can_fail for stage in call.stages))
        fused.location = next(failing, last).location
        Rewriter(last).replace(last, fused)
        values[output] = fused.outputs[0]
        for call in reversed(calls[:-1]):
            Rewriter(call.op).erase(call.op)
