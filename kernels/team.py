"""Phases of tasks, for threads that run one kernel together.

Handing a 30-microsecond task to a Python thread costs more than the task. So every thread calls the
same kernel, which loops over phases::

    for offset in range(n_tasks):
        task = (home + offset) % n_tasks
        if claim(board, phase, task):
            ...
            finish(board)
    wait(board, the number of tasks in all the phases so far)

A thread starts at its own ``home``, so a task's data stay in one core's cache from phase to phase.
It then takes whatever is unclaimed, and waits only for tasks that another thread is running. Any
number of threads therefore finishes the work, and a late one catches up without doing any.
"""

import sys
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .jit import inline
from .layout import Array

_STRIDE = 16  # counters lie on separate cache lines: first the tasks done, then each task's phase
_SPINS = 20_000  # polls, a few microseconds' worth, before offering the core to another thread
_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)
_builtin: Any = intrinsic


def new_board(n_tasks: int) -> Array:
    """Return the counters for one kernel call, to be shared by its threads."""
    return np.zeros((n_tasks + 1) * _STRIDE, np.int64)


def _atomic(operation: str) -> Any:
    """Return an intrinsic that combines a value into a counter and gives its old value."""

    def update(_typing: Any, board: Any, _index: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            counter = builder.gep(
                context.make_array(board)(context, builder, args[0]).data, [args[1]]
            )
            return builder.atomic_rmw(operation, counter, args[2], "acq_rel")

        return types.int64(board, types.intp, types.int64), emit

    return _builtin(update)


_add, _raise_to = _atomic("add"), _atomic("max")


@_builtin
def _tasks_done(_typing: Any, board: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        counter = context.make_array(board)(context, builder, args[0]).data
        return builder.load_atomic(counter, "acquire", 8)

    return types.int64(board), emit


@inline
def claim(board: Array, phase: int, task: int) -> Any:
    """Return whether the caller is the first to ask for this task. Phases count from 1."""
    return _raise_to(board, (task + 1) * _STRIDE, phase) < phase


@inline
def finish(board: Array) -> None:
    """Count one task as done."""
    _add(board, 0, 1)


@inline
def wait(board: Array, n_done: int) -> None:
    """Return once so many tasks are done, with all that they wrote visible."""
    polls = 0
    while _tasks_done(board) < n_done:
        polls += 1
        if polls > _SPINS:
            _yield_core()
