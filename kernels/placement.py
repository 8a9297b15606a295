"""Choosing the `Device`: by its name, or by where some arrays are."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from .device import CPU, Device, on_gpu


def named(name: str) -> Device:
    """Return ``"cpu"`` or ``"cuda"``. Only the second imports CUDA, and it raises if it cannot."""
    if name == "cpu":
        return CPU
    from .cuda.device import Gpu

    return Gpu()


def holding(*arrays: Any) -> Device:
    """Return the GPU if any of these arrays is on it, and otherwise the CPU."""
    for each in arrays:
        if type(each) is not np.ndarray and on_gpu(each):
            return named("cuda")
    return CPU


def on_device_of(*arrays: Any) -> AbstractContextManager[Device]:
    """Return a context for `holding`'s device, with work going to the card that has the arrays."""
    device = holding(*arrays)
    return _on_card(device, arrays) if device.is_gpu else nullcontext(device)


@contextmanager
def _on_card(device: Device, arrays: tuple[Any, ...]) -> Iterator[Device]:
    with device.card_of(arrays):
        yield device
