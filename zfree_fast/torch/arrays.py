"""Between tensors and the kernels' arrays, inside an operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.halves import Halves
from ..kernels.placement import named
from ..runtime.threads import Threads

HALVES = {torch.bfloat16: torch.uint16, torch.float16: torch.int16}  # what their bits are seen as


@contextmanager
def engine_for(tensor: Tensor) -> Iterator[Threads]:
    """Yield an engine on a tensor's device. On a GPU, its work joins PyTorch's current stream."""
    if not tensor.is_cuda:
        with Threads() as engine:
            yield engine
        return
    device, stream = named("cuda"), torch.cuda.current_stream(tensor.device).cuda_stream
    with (
        torch.cuda.device(tensor.device),
        device.card_of((tensor.detach(),)),
        device.using_stream(stream),
        Threads(device=device) as engine,
    ):
        yield engine


def as_array(device: Device, tensor: Tensor) -> Array:
    """Return a tensor's own memory, or a float32 copy if it is in half precision."""
    tensor = tensor.detach().float() if tensor.dtype in HALVES else tensor.detach()
    return device.put(tensor) if tensor.is_cuda else tensor.numpy()


def as_table(device: Device, tensor: Tensor) -> Any:
    """Return a tensor's own memory, even in half precision."""
    if tensor.dtype not in HALVES:
        return as_array(device, tensor)
    return Halves(as_array(device, tensor.detach().view(HALVES[tensor.dtype])))


def as_tensor(array: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Return a result as a contiguous tensor that starts its storage, as operators promise.

    A GPU's is copied, since CuPy's pool cannot see PyTorch use it in another stream.
    """
    tensor = torch.from_dlpack(array)
    layout = {"memory_format": torch.contiguous_format, "copy": tensor.is_cuda}
    tensor = tensor.to(dtype or tensor.dtype, **layout).contiguous()
    return tensor.reshape(-1).view(tensor.shape)  # with the usual strides along axes of length 1
