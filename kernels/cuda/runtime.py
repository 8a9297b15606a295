"""Compiling and launching. Kernels reach Numba's CUDA target only through this module.

Under ``NUMBA_ENABLE_CUDASIM=1`` the same kernels run as Python threads. The simulator is slow, so
its warps and blocks are narrow unless ``ZFREE_FULL_BLOCKS`` is set.
"""

import operator
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda

from ..numba_private import cache_cuda_on_disk
from .arrays import SIMULATED

F = TypeVar("F", bound=Callable[..., Any])

__all__ = ["cuda", "flat", "sync_warp"]

# numba-cuda 0.30 reads this alias when it first compiles, and NumPy 2.5 has removed it.
if not SIMULATED:
    vars(np).setdefault("row_stack", lambda *args, **options: np.vstack(*args, **options))

WARP, THREADS = (4, 8) if SIMULATED and not os.environ.get("ZFREE_FULL_BLOCKS") else (32, 128)
QUARTER = WARP // 4
FULL_GRID = 264  # blocks: two for each multiprocessor of an H100
_MOST_BLOCKS = 2 if SIMULATED else 1 << 30  # past this, each thread takes several items
_WARPS = 1 if SIMULATED else THREADS // WARP  # in a block

# A block has 65,536 registers and a thread at most 255, so any kernel can be launched this wide.
MOST_THREADS = WARP if SIMULATED else 256

# Link-time optimisation is off, so that a card runs the PTX that the compilation tests check.
_OPTIONS = {} if SIMULATED else {"lto": False}

KERNELS: list[Any] = []


def kernel(function: Callable[..., None]) -> Any:
    """Compile an entry point at its first launch, cached on disk if there is somewhere to write."""
    KERNELS.append(cuda.jit(function, **_OPTIONS))
    if not SIMULATED:
        cache_cuda_on_disk(KERNELS[-1])
    return KERNELS[-1]


def device_function(function: F) -> F:
    """Compile a function for kernels to call. It must not use ``cuda``."""
    return function if SIMULATED else cast(F, cuda.jit(function, device=True, **_OPTIONS))


def _warp_reduction(combine: Callable[[float, float], float], gap: int) -> Callable[[float], float]:
    """Return a function that combines a value from lanes that are a gap apart, for each of them."""
    first = gap.bit_length() - 1

    def by_shuffles(value: float) -> float:
        for step in range(first, 5):
            value = combine(value, cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step))
        # Callers read before the sum and write after it, and a shuffle does not order memory.
        cuda.syncwarp()
        return value

    return device_function(by_shuffles)


def _sync_warp() -> None:
    """Wait for a warp's lanes, and see what they have written."""
    cuda.syncwarp()


def quotient(a: Any, b: Any, /) -> Any:
    """Return a / b: in float32, by the two-instruction division that is good to 2 ulp."""
    return a / b


def real(value: Any, /) -> Any:
    """Return a float as it is, and the bits of one of `halves` as float32."""
    if isinstance(value, np.uint16):
        return np.uint32(int(value) << 16).view(np.float32)
    return _from_float16(value) if isinstance(value, np.int16) else value


def _from_float16(value: Any) -> Any:
    """Move the fields to float32's places, since Numba cannot view bits as float16."""
    magnitude = np.int32(value) & 0x7FFF
    bias = 0x70000000 if magnitude >= 0x7C00 else 0x38000000  # the first for inf and NaN
    normal = np.int32((magnitude << 13) + bias).view(np.float32)
    size = normal if magnitude >= 0x400 else np.float32(magnitude) * np.float32(2.0**-24)
    return -size if value < 0 else size


if SIMULATED:
    from .simulator import flat, launch, sync_warp, warp_reduction
else:
    from numba.cuda import libdevice, types
    from numba.cuda.extending import overload

    from .launching import flat, launch

    sync_warp, warp_reduction = device_function(_sync_warp), _warp_reduction

    @overload(quotient, target="cuda", strict=False)
    def _choose_division(a: Any, b: Any) -> Any:
        if a == b == types.float32:
            return lambda a, b: libdevice.fast_fdividef(a, b)
        return lambda a, b: a / b

    @overload(real, target="cuda", strict=False)
    def _choose_decoding(value: Any) -> Any:
        if value == types.uint16:
            return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)
        if value == types.int16:
            return _from_float16
        return lambda value: value


warp_sum, warp_max = warp_reduction(operator.add, 1), warp_reduction(max, 1)
quarters_sum = warp_reduction(operator.add, QUARTER)  # over one lane in each quarter of the warp


def on_blocks(function: Any, grid: int | tuple[int, ...], *arguments: Any) -> None:
    """Launch a grid of blocks of `THREADS` threads."""
    launch(function, grid, THREADS, *arguments)


def on_threads(function: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose threads stride over ``count`` items."""
    if count:
        launch(function, min(-(-count // THREADS), _MOST_BLOCKS), THREADS, *arguments)


def on_warps(function: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose warps stride over ``count`` items. Few are spread over the card."""
    warps = min(max(1, count // FULL_GRID), _WARPS)
    if count:
        launch(function, min(-(-count // warps), _MOST_BLOCKS), warps * WARP, *arguments)


def on_one_block(function: Any, *arguments: Any) -> None:
    """Launch as many warps as can wait for each other."""
    launch(function, 1, MOST_THREADS, *arguments)
