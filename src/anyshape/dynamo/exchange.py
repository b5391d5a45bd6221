"""Passes tensors between torch and a model. Only one with gaps or overlaps is copied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from anyshape.frontend.torch.importer import number_type
from anyshape.frontend.torch.tensors import element_type, inverse, memory_order
from anyshape.runtime.arrays import Window

Conversion = Callable[[Any], Any]


def stored_order(fake: Any) -> list[int] | None:
    """Gives the order of axes in which a tensor is dense, unless that is their own."""
    order = memory_order(fake) if isinstance(fake, torch.Tensor) else None
    return None if order is None or order == sorted(order) else order


def to_model(fake: Any) -> Conversion:
    """Makes the conversion of an input, whose strides Dynamo has checked to be those of `fake`."""
    if (kind := number_type(fake)) is not None:
        return lambda number: np.array(number, kind.numpy)
    order, dtype = stored_order(fake), element_type(fake.dtype).numpy
    if fake.device.type != "cpu":
        return lambda x: x.detach().permute(order) if order else x.detach()
    traced_type = fake.dtype
    last: list[tuple[object, Any]] = [(None, None)]

    def copied(x: torch.Tensor) -> Any:
        # Dynamo traces a number from Python's `random` as an f32, and then passes an f64.
        x = x.detach().resolve_neg().to(traced_type)
        x = (x.permute(order) if order else x).contiguous()
        return (
            Window(x.data_ptr(), tuple(x.shape), dtype, x).array()
            if x.numel()
            else np.empty(x.shape, dtype)
        )

    def borrowed(x: torch.Tensor) -> Any:
        # The array owns nothing, and is used only while a tensor has this place in memory.
        place, (earlier, array) = (x.data_ptr(), x.shape, x.stride(), x.dtype), last[0]
        if place != earlier:
            stored = x.permute(order) if order else x
            if not x.numel() or not stored.is_contiguous() or x.dtype != traced_type:
                return copied(x)
            array = Window(place[0], tuple(stored.shape), dtype, None).array()
            last[0] = place, array
        return array

    return copied if memory_order(fake) is None or fake.is_neg() else borrowed


def from_model(fake: Any) -> Conversion:
    """Makes the conversion of a result, to the strides and the device of `fake`."""
    if number_type(fake) is not None:
        return lambda x: (x if isinstance(x, np.ndarray) else x.numpy()).item()
    order, dtype, device = stored_order(fake), fake.dtype, fake.device
    back, is_on_host = order and inverse(order), device.type == "cpu"

    def convert(x: Any) -> torch.Tensor:
        if not isinstance(x, np.ndarray):
            if not is_on_host:
                return torch.from_dlpack(x).permute(back).detach() if back else torch.from_dlpack(x)
            x = x.numpy()
        x = x.transpose(back) if back else x
        if dtype is torch.bfloat16:
            tensor = torch.from_numpy(x.view(np.int16)).view(dtype)
        else:
            tensor = torch.from_numpy(x)
        return tensor if is_on_host else tensor.to(device)

    return convert
