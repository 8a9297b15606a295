"""Choosing the `Device`: by its name, or by where some arrays are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .device import CPU, Device, on_gpu


def named(name: str) -> Device:
    """Return ``"cpu"`` or ``"cuda"``. Only the second imports CUDA, and it raises if it cannot."""
    if name == "cpu":
        return CPU
    from .cuda.device import Gpu

    return Gpu()


def holding(*arrays: Any) -> Device:
    """Return the GPU if any of these arrays is on it, and otherwise the CPU."""
    return named("cuda" if any(map(on_gpu, arrays)) else "cpu")


@contextmanager
def on_device_of(*arrays: Any) -> Iterator[Device]:
    """Yield `holding`'s device, with work going to the card that has the arrays."""
    device = holding(*arrays)
    with device.card_of(arrays):
        yield device
