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
    abandoned = threading.Event()  # This default is never set.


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


def short_calls(n_steps: int, chain_work: int, n_chains: int, device: Device) -> Iterator[slice]:
    """Cut some chains' steps, of ``chain_work`` multiplications each, into `interruptible` calls.

    A GPU finishes each before the next is queued, since no wait for it can be interrupted.
    """
    for steps in interruptible(slices(n_steps, steps_in_a_call(chain_work, n_chains, device))):
        if steps.start:
            device.wait()
        yield steps


def steps_in_a_call(chain_work: int, n_chains: int, device: Device) -> int:
    """Return how many steps of some chains still let a call return promptly."""
    return max(1, CALL_WORK * device.speed // (chain_work * max(n_chains, device.least_chains)))
