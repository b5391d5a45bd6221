"""Fourier transforms of real signals. A spectrum is a pair: its real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyshape.dialects.dim import Dim
from anyshape.frontend.python.arguments import fields_of, integer
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import as_axes, stack
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, common_dtype
from anyshape.frontend.python.sizes import SizeLike, allocatable_dims
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import fft as library


class Spectrum(NamedTuple):
    real: Tensor
    imag: Tensor


def _transformed(parts: Tensor, n: SizeLike | None, axis: int, inverse: bool) -> Tensor:
    (position,) = as_axes(integer(axis, "the axis"), parts.ndim - 1)
    value = as_value(parts, common_dtype([parts], floating=True))
    length = None if n is None else allocatable_dims([n])[0]
    return Tensor.of(library.dft(value, Dim.of(position), length, inverse, onesided=True))


@operation
def rfft(x: Operand, /, n: SizeLike | None = None, axis: int = -1) -> Spectrum:
    """The first `n // 2 + 1` bins of the transform of `x`, which is cut or padded to `n`."""
    parts = _transformed(as_tensor(x)[..., None], n, axis, inverse=False)
    return Spectrum(parts[..., 0], parts[..., 1])


@operation
def irfft(spectrum: Sequence[Operand], /, n: SizeLike | None = None, axis: int = -1) -> Tensor:
    """Undoes `rfft`. By default the signal's length `n` is even."""
    if len(fields_of(spectrum) or ()) != 2:
        raise error("a spectrum is a pair (real, imag), as ops.rfft gives it")
    return _transformed(stack(spectrum, axis=-1), n, axis, inverse=True)[..., 0]
