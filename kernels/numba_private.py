"""Every part of Numba that is outside its public API, and so the reason for its version's bound."""

import hashlib
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.np.arrayobj import populate_array

__all__ = ["cgutils", "populate_array", "trailing_zeros"]

# No reference counts, and no entry point for C.
BARE = {"_nrt": False, "no_cfunc_wrapper": True}

# Kernels shape their tiles by this, even where NUMBA_CPU_NAME hides the processor from Numba's key.
HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))

# What Numba tells LLVM that it may use, such as "+avx2". It is part of Numba's own key.
_CHOSEN = numba.config.CPU_FEATURES
CPU_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")

_HERE = Path(__file__).parent
_PATHS = sorted(set(_HERE.rglob("*.py")) - set(_HERE.glob("cuda/**/*.py")))
_BUILD = (
    hashlib.sha256(b"".join(map(Path.read_bytes, _PATHS))).hexdigest(),
    numba.__version__,
    numba.config.BOUNDSCHECK,
    HAS_AVX512,
)


class _Files:
    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def _of(self, key: Any) -> Any:
        digest = hashlib.sha256(repr((key, _BUILD)).encode()).hexdigest()[:16]
        return IndexDataCacheFile(self._folder, f"{self._name}.{digest}", _BUILD)

    def load(self, key: Any) -> Any:
        try:
            return self._of(key).load(key)
        except Exception:  # pickle reports a damaged file in many types
            return None

    def save(self, key: Any, data: Any) -> None:
        (files := self._of(key)).flush()  # or it would read an index that may be the damaged part
        files.save(key, data)


class _Cache(FunctionCache):
    """One kernel's disk cache, with a file of its own for each compiled version.

    Numba numbers a function's versions as it saves them, so two processes that save at once can
    give one number to two versions, and one later runs in place of the other. It also misses an
    edit to a function that a kernel calls from another file. A digest in each name cures both.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, f"{function.__module__}.{function.__name__}")

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save a version, unless the disk is full or the folder has gone."""
        with suppress(OSError):
            super().save_overload(sig, data)


def cache_on_disk(dispatcher: Any) -> None:
    """Keep a kernel's compiled versions. With nowhere to write, each process compiles its own."""
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func)


def simulated_block() -> Any:
    """Return what ``cuda`` means inside the kernel that the CUDA simulator is running."""
    from numba.cuda.simulator.kernel import _get_kernel_context

    return _get_kernel_context()


def race_free_shared_arrays() -> AbstractContextManager[Any]:
    """Make the simulator allocate once for each line of a kernel. Its threads can race to do so."""
    from unittest import mock

    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    def allocate(memory: Any, shape: Any, dtype: Any) -> Any:
        caller = sys._getframe(1)
        line = caller.f_code, caller.f_lineno
        return memory._allocations.setdefault(line, np.empty(shape, dtype))

    return mock.patch.object(FakeCUDAShared, "array", allocate)
