"""Ops that resample images, and those of object detection."""

from __future__ import annotations

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.checks import size_list
from anyshape.library.detection import non_max_suppression
from anyshape.library.regions import roi_align, roi_pool
from anyshape.library.resize import COORDINATES, ROUNDINGS, resize
from anyshape.library.value import Value
from anyshape.library.warping import affine_grid, grid_sample

_CROP = "tf_crop_and_resize"
_POLICIES = ("stretch", "not_larger", "not_smaller")


@converts("Upsample", since=7)
def _upsample(node: Node) -> Value:
    listed, mode = node.get("scales"), choice(node, "mode", ("nearest", "linear"), "nearest")
    scales = node.optional(1) if listed is None else Value.of(np.array(listed, np.float32))
    return resize(node.inputs[0], scales=scales, mode=mode, coordinates="asymmetric", rounding=None)


@converts("Resize", since=7)
def _resize(node: Node) -> Value:
    if node.opset < 11:
        return _upsample(node)
    x, roi, axes = node.inputs[0], node.optional(1), node.get("axes")
    # Before opset 13, the one that is not meant is there but empty.
    scales, sizes = (v if v and v.type.count != 0 else None for v in map(node.optional, (2, 3)))
    if scales and sizes and scales.type.count.constant:
        raise VerifyException("only one of scales and sizes may be given")
    given = choice(node, "coordinate_transformation_mode", [*COORDINATES, _CROP], "half_pixel")
    if given == _CROP and roi is None:
        raise VerifyException(f"{_CROP} needs a roi")
    policy = choice(node, "keep_aspect_ratio_policy", _POLICIES, "stretch") if sizes else "stretch"
    return resize(
        x,
        sizes=sizes and size_list("sizes", sizes, len(axes or x.shape)),
        scales=scales,
        axes=axes,
        keep_aspect=None if policy == "stretch" else policy,
        mode=node.get("mode") or "nearest",
        coordinates="half_pixel" if given == _CROP else given,
        rounding=choice(node, "nearest_mode", ROUNDINGS, "round_prefer_floor"),
        cubic_a=node.get("cubic_coeff_a", -0.75),
        antialias=bool(node.get("antialias")),
        exclude_outside=bool(node.get("exclude_outside")),
        roi=roi if given == _CROP else None,
        fill=node.get("extrapolation_value", 0.0),
    )


@converts("GridSample")
def _grid_sample(node: Node) -> Value:
    bi = "bi" if node.opset < 20 else ""
    mode = choice(node, "mode", ("nearest", f"{bi}linear", f"{bi}cubic"), f"{bi}linear")
    return grid_sample(
        *node.inputs,
        mode=mode.removeprefix(bi),
        padding_mode=node.get("padding_mode") or "zeros",
        align_corners=bool(node.get("align_corners")),
    )


@converts("AffineGrid")
def _affine_grid(node: Node) -> Value:
    shape = size_list("size", node.one_for_each_axis(node.inputs[1]))
    return affine_grid(node.inputs[0], shape, align_corners=bool(node.get("align_corners")))


@converts("RoiAlign", since=10)
def _roi_align(node: Node) -> Value:
    modes = ("output_half_pixel", "half_pixel")
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    return roi_align(
        *node.inputs,
        output_size=[node.get("output_height", 1), node.get("output_width", 1)],
        spatial_scale=node.get("spatial_scale"),
        sampling_ratio=node.get("sampling_ratio", 0),
        mode=node.get("mode") or "avg",
        aligned=choice(node, "coordinate_transformation_mode", modes, default) == "half_pixel",
    )


@converts("MaxRoiPool")
def _max_roi_pool(node: Node) -> Value:
    x, rois = node.inputs
    return roi_pool(x, rois, node.get("pooled_shape"), node.get("spatial_scale"))


@converts("NonMaxSuppression", since=10)
def _non_max_suppression(node: Node) -> Value:
    (boxes, scores), centered = node.inputs[:2], bool(node.get("center_point_box"))
    most, iou, least = map(node.optional, (2, 3, 4))
    return non_max_suppression(boxes, scores, most or 0, iou or 0, least, centered=centered)
