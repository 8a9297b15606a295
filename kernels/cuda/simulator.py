"""What Numba's CUDA simulator needs in order to run these kernels in reasonable time."""

import sys
from collections.abc import Callable
from functools import reduce
from typing import Any
from unittest import mock

import numpy as np
from numba.cuda.simulator.kernel import _get_kernel_context
from numba.cuda.simulator.kernelapi import FakeCUDAShared

from ..layout import Array


def _shared_array(memory: Any, shape: Any, dtype: Any) -> Array:
    """Allocate once for each line of a kernel. In the original, two threads can race to do so."""
    caller = sys._getframe(1)
    return memory._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, dtype))


def launch(function: Any, grid: int | tuple[int, ...], block: int, *arguments: Any) -> None:
    """Run a kernel to its end."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # its barriers poll while they hold the GIL
    try:
        with mock.patch.object(FakeCUDAShared, "array", _shared_array):
            function[grid, block](*arguments)
    finally:
        sys.setswitchinterval(interval)


def warp_reduction(combine: Callable[[float, float], float]) -> Callable[[float], float]:
    """Stand in for the shuffles that it lacks, for blocks that are single warps."""

    def by_shared_memory(value: float) -> float:
        block = _get_kernel_context()
        lanes = block.shared.array(block.blockDim.x, np.float64)
        lanes[block.threadIdx.x] = value
        block.syncthreads()
        value = reduce(combine, lanes.tolist())
        block.syncthreads()
        return value

    return by_shared_memory
