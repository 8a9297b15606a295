"""Holding BLAS to ``n_threads``. Its count is the whole process's, and calls may overlap."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock, _limits, _usual = threading.Lock(), list[int](), list[int]()
if hasattr(os, "register_at_fork"):  # so that no child inherits the lock while it is held
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _change(edit: Callable[[int], None], limit: int) -> None:
    with _lock:
        if not _limits:
            _usual[:] = [library.num_threads for library in _libraries()]
        before = min(_limits, default=math.inf)
        edit(limit)
        after = min(_limits, default=math.inf)
        for library, usual in zip(_libraries(), _usual, strict=True):
            if min(usual, before) != (wanted := min(usual, after)):
                library.set_num_threads(wanted)


@contextmanager
def limited_blas(n_threads: int) -> Iterator[None]:
    """Lower BLAS's threads, and never raise them. The last call to end puts them back."""
    _change(_limits.append, n_threads)
    try:
        yield
    finally:
        _change(_limits.remove, n_threads)
