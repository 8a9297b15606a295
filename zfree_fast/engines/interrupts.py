"""Ending a helper thread's work early. Python raises Ctrl-C in the main thread alone."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

from ..kernels.device import Device
from .blocking import CALL_WORK
from .rows import slices

T = TypeVar("T")


class _Thread(threading.local):
    abandoned = threading.Event()  # never set, for a thread that follows none


_this_thread = _Thread()


def follow(abandoned: threading.Event) -> None:
    """Make this thread's `interruptible` loops raise once an event is set."""
    _this_thread.abandoned = abandoned


def interruptible(calls: Iterable[T]) -> Iterator[T]:
    """Yield the items of a loop that may keep a helper thread for more than one kernel call."""
    for call in calls:
        if _this_thread.abandoned.is_set():
            raise CancelledError
        yield call


def short_calls(n_steps: int, step_work: int, device: Device) -> Iterator[slice]:
    """Cut steps of ``step_work`` multiplications each into `interruptible` kernel calls."""
    return interruptible(slices(n_steps, max(1, CALL_WORK * device.speed // step_work)))
