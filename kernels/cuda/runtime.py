"""Compiling and launching. Kernels reach Numba's CUDA target only through this module.

Under ``NUMBA_ENABLE_CUDASIM=1`` the same kernels run as Python threads. The simulator is slow, so
its warps and blocks are narrow unless ``ZFREE_FULL_BLOCKS`` is set.
"""

import operator
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda

from . import arrays
from .arrays import SIMULATED

F = TypeVar("F", bound=Callable[..., Any])

__all__ = ["cuda", "sync_warp"]

# numba-cuda 0.30 reads this alias when it first compiles, and NumPy 2.5 has removed it.
if not SIMULATED:
    vars(np).setdefault("row_stack", lambda *args, **options: np.vstack(*args, **options))

WARP, THREADS = (4, 8) if SIMULATED and not os.environ.get("ZFREE_FULL_BLOCKS") else (32, 128)
_MOST_BLOCKS = 2 if SIMULATED else 1 << 16  # past this, each thread takes several items

# Link-time optimisation is off, so that a card runs the PTX that the compilation tests check.
_OPTIONS = {} if SIMULATED else {"lto": False}

KERNELS: list[Any] = []


def kernel(function: Callable[..., None]) -> Any:
    """Compile an entry point at its first launch, cached on disk if there is somewhere to write."""
    try:
        KERNELS.append(cuda.jit(function, cache=True, **_OPTIONS))
    except RuntimeError:
        KERNELS.append(cuda.jit(function, **_OPTIONS))
    return KERNELS[-1]


def device_function(function: F) -> F:
    """Compile a scalar function for kernels to call. It must not use ``cuda``."""
    return function if SIMULATED else cast(F, cuda.jit(function, device=True, **_OPTIONS))


def _warp_reduction(combine: Callable[[float, float], float]) -> Callable[[float], float]:
    """Return a function that combines a value from each lane of a warp, for every lane."""

    def by_shuffles(value: float) -> float:
        for step in range(5):
            value = combine(value, cuda.shfl_xor_sync(0xFFFFFFFF, value, 1 << step))
        return value

    return device_function(by_shuffles)


def _sync_warp() -> None:
    """Wait for a warp's lanes, and see what they have written."""
    cuda.syncwarp()


def _launch(function: Any, grid: int | tuple[int, ...], block: int, *arguments: Any) -> None:
    """Queue a kernel in CuPy's current stream."""
    pointer = arrays.current_stream()
    with warnings.catch_warnings():  # a small fit has a small grid, which is no fault of the user's
        warnings.filterwarnings("ignore", ".*under-utilization")
        configured = function[grid, block, cuda.external_stream(pointer) if pointer else 0]
    # Everything is in one stream, so no array needs waiting for.
    configured(*(cuda.as_cuda_array(x, sync=False) if arrays.is_array(x) else x for x in arguments))


def quotient(a: Any, b: Any, /) -> Any:
    """Return a / b: in float32, by the two-instruction division that is good to 2 ulp."""
    return a / b


if SIMULATED:
    from .simulator import launch, sync_warp, warp_reduction
else:
    from numba.cuda import libdevice, types
    from numba.cuda.extending import overload

    launch, sync_warp, warp_reduction = _launch, device_function(_sync_warp), _warp_reduction

    @overload(quotient, target="cuda", strict=False)
    def _choose_division(a: Any, b: Any) -> Any:
        if a == b == types.float32:
            return lambda a, b: libdevice.fast_fdividef(a, b)
        return lambda a, b: a / b


warp_sum, warp_max = warp_reduction(operator.add), warp_reduction(max)


def on_blocks(function: Any, grid: int | tuple[int, ...], *arguments: Any) -> None:
    """Launch a grid of blocks of `THREADS` threads."""
    launch(function, grid, THREADS, *arguments)


def on_threads(function: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose threads stride over ``count`` items."""
    if count:
        launch(function, min(-(-count // THREADS), _MOST_BLOCKS), THREADS, *arguments)


def on_warps(function: Any, count: int, *arguments: Any) -> None:
    """Launch a kernel whose warps stride over ``count`` items."""
    block = WARP if SIMULATED else THREADS
    if count:
        launch(function, min(-(-count * WARP // block), _MOST_BLOCKS), block, *arguments)
