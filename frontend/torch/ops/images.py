"""Ops that resample images."""

from __future__ import annotations

from typing import Any

from anyshape.frontend.torch.node import Node, converts
from anyshape.library import warping
from anyshape.library.resize import resize
from anyshape.library.value import Value

_NEAREST = [
    f"{name}{rank}d"
    for name in ("upsample_nearest", "_upsample_nearest_exact")
    for rank in (1, 2, 3)
]
_BLENDED = [
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "upsample_bicubic2d",
]
_ANTIALIASED = ["_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"]
RESIZES = _NEAREST + _BLENDED


def _with_vec(names: list[str]) -> str:
    return " ".join(f"{name} {name}.vec" for name in names)


@converts(_with_vec(RESIZES))
@converts(_with_vec(_ANTIALIASED), when=lambda given: not given["align_corners"])
def _upsample(node: Node, x: Value, *_: Any) -> Value:
    op, axes = str(node.source.target), range(2, len(x.shape))
    each = [scale for name, scale in node.arguments.items() if name.startswith("scales")]
    ratios = node.get("scale_factors") or each or [None] * len(axes)
    if "nearest" in op:
        mode, coordinates = "nearest", "tf_half_pixel_for_nn" if "exact" in op else "asymmetric"
    else:
        mode = "cubic" if "cubic" in op else "linear"
        coordinates = "align_corners" if node.get("align_corners") else "half_pixel"
        x = node.computed(x)
    antialias = "_aa" in op
    return resize(
        x,
        sizes=node.shape[2:],
        ratios=[None if node.get("align_corners") else ratio for ratio in ratios],
        axes=axes,
        mode=mode,
        coordinates=coordinates,
        rounding="floor",
        cubic_a=-0.5 if antialias else -0.75,
        antialias=antialias,
        exclude_outside=antialias,
    )


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    node: Node, x: Value, grid: Value, mode: int, padding: int, corners: bool
) -> Value:
    return warping.grid_sample(
        node.computed(x),
        node.computed(grid),
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=corners,
    )
