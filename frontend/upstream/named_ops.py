"""linalg's named ops, as a table of their indexing maps and of what their bodies do."""

from __future__ import annotations

from dataclasses import dataclass

SPATIAL = "dhw"


@dataclass(frozen=True)
class NamedOp:
    body: str
    """The word "contract", a reducer over a window, or the name of an elementwise function."""
    maps: str | None = None
    """As an einsum. None indexes all operands alike, unless the op states its maps."""
    slides: bool = False
    """Whether the spatial letters of the second operand are a window over those of the first."""


_CONTRACTIONS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "matmul_transpose_a": "km,kn->mn",
    "matmul_transpose_b": "mk,nk->mn",
    "quantized_matmul": "mk,kn,,->mn",
    "mmt4d": "mkac,nkbc->mnab",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_matmul_transpose_a": "bkm,bkn->bmn",
    "batch_matmul_transpose_b": "bmk,bnk->bmn",
    "quantized_batch_matmul": "bmk,bkn,,->bmn",
    "batch_mmt4d": "zmkac,znkbc->zmnab",
    "batch_reduce_matmul": "bmk,bkn->mn",
    "contract": None,
}
_CONVOLUTIONS = {
    "conv_1d": "w,w->w",
    "conv_2d": "hw,hw->hw",
    "conv_3d": "dhw,dhw->dhw",
    "conv_1d_ncw_fcw": "ncw,fcw->nfw",
    "conv_1d_nwc_wcf": "nwc,wcf->nwf",
    "conv_2d_nchw_fchw": "nchw,fchw->nfhw",
    "conv_2d_nhwc_hwcf": "nhwc,hwcf->nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fhwc->nhwf",
    "conv_2d_ngchw_fgchw": "ngchw,fgchw->ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfchw->ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc,gfhwc->nhwgf",
    "conv_3d_ncdhw_fcdhw": "ncdhw,fcdhw->nfdhw",
    "conv_3d_ndhwc_dhwcf": "ndhwc,dhwcf->ndhwf",
    "depthwise_conv_1d_ncw_cw": "ncw,cw->ncw",
    "depthwise_conv_1d_nwc_wc": "nwc,wc->nwc",
    "depthwise_conv_1d_nwc_wcm": "nwc,wcm->nwcm",
    "depthwise_conv_2d_nchw_chw": "nchw,chw->nchw",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,hwc->nhwc",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,hwcm->nhwcm",
    "depthwise_conv_3d_ncdhw_cdhw": "ncdhw,cdhw->ncdhw",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwc,dhwc->ndhwc",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwc,dhwcm->ndhwcm",
}
_QUANTISED = (
    *("conv_2d_nchw_fchw", "conv_2d_nhwc_hwcf", "conv_2d_nhwc_fhwc", "conv_2d_ngchw_gfchw"),
    *("conv_2d_nhwgc_gfhwc", "conv_3d_ndhwc_dhwcf"),
    *("depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
)
"""These have a form that ends in `_q`, and also takes two zero points."""
_POOLINGS = {
    **dict.fromkeys(("ncw", "nchw"), ("sum", "max")),
    **dict.fromkeys(("nwc", "nhwc"), ("sum", "max", "min", "max_unsigned", "min_unsigned")),
    "ndhwc": ("sum", "max", "min"),
}
_ELEMENTWISE = (
    *("fill", "copy", "select", "add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf"),
    *("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt"),
    *("square", "tanh", "erf", "elementwise", "elemwise_unary", "elemwise_binary"),
)

NAMED_OPS: dict[str, NamedOp] = {
    **{name: NamedOp("contract", maps) for name, maps in _CONTRACTIONS.items()},
    **{name: NamedOp("contract", maps, slides=True) for name, maps in _CONVOLUTIONS.items()},
    **{
        f"{name}_q": NamedOp("contract", _CONVOLUTIONS[name].replace("->", ",,->"), slides=True)
        for name in _QUANTISED
    },
    **{
        f"pooling_{layout}_{reducer}": NamedOp(
            reducer, f"{layout},{layout.strip('nc')}->{layout}", slides=True
        )
        for layout, reducers in _POOLINGS.items()
        for reducer in reducers
    },
    **{name: NamedOp(name) for name in _ELEMENTWISE},
}
