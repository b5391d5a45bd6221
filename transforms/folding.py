"""Applies the folders and canonicalisation patterns that ops carry, for passes to share."""

from xdsl.folder import Folder
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.traits import ConstantLike
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from anyshape.dialects.registry import new_context


class Canonicalize(RewritePattern):
    """Tries an op's patterns and then its folder, and erases the operands that they leave dead."""

    def __init__(self, kind: type[Operation] = Operation) -> None:
        self._kind = kind
        self._patterns, self._folder = CanonicalizationRewritePattern(), Folder(new_context())

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, self._kind) or op.has_trait(ConstantLike):
            return
        makers = [value.owner for value in op.operands]
        self._patterns.match_and_rewrite(op, rewriter)
        if op.parent is not None:
            self._folder.replace_with_fold(op, rewriter)
        for maker in makers if rewriter.has_done_action else ():
            if isinstance(maker, Operation) and maker.parent and is_trivially_dead(maker):
                rewriter.erase(maker)
