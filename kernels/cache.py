"""Numba's disk cache, with a file of its own for each compiled version of a kernel.

Numba numbers a function's versions as it saves them, so two processes that save at once can give
one number to two versions, and one later runs in place of the other. It also misses an edit to a
function that a kernel calls from another file. A digest in each file's name cures both.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_BUILD = hashlib.sha256(_SOURCES).hexdigest(), numba.__version__, numba.config.BOUNDSCHECK


class _Files:
    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def _of(self, key: Any) -> Any:
        digest = hashlib.sha256(repr((key, _BUILD)).encode()).hexdigest()[:16]
        return IndexDataCacheFile(self._folder, f"{self._name}.{digest}", _BUILD)

    def load(self, key: Any) -> Any:
        return self._of(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        self._of(key).save(key, data)


class Cache(FunctionCache):
    """One kernel's cache. It raises `RuntimeError` if no folder can be written."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, f"{function.__module__}.{function.__name__}")

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save a version, unless the disk is full or the folder has gone."""
        with suppress(OSError):
            super().save_overload(sig, data)
