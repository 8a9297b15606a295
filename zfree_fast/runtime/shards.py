"""Blocks of whole rows that stay with Dask, and the reductions over them.

This is the only module that imports Dask, and it does so only once it is given a Dask array. Every
block is the result of a task, so a cluster can compute it again if its worker is lost.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, cycle, pairwise
from typing import Any, NoReturn, TypeVar

import numpy as np

from ..kernels.layout import Array
from .memory import available_bytes

T = TypeVar("T")

_FAN_IN = 8  # One task of a reduction combines this many results.
_ENOUGH_BLOCKS = 64  # Past this many, small blocks are joined, since each costs a task a pass.
_BLOCK_BYTES = 1 << 26


def is_dask(values: Any) -> bool:
    """Return whether some values are a Dask collection."""
    return type(values).__module__.startswith("dask.")


def refuse_dask(values: Any, what: str) -> None:
    """Raise if some work that needs its rows in one place has been given a Dask array."""
    if is_dask(values) or isinstance(values, Shards):
        raise ValueError(
            f"{what} cannot work on a Dask array. Pass X.compute(), or a memory-mapped array."
        )


@dataclass(frozen=True, eq=False)
class Shards:
    """A table, or a value for each of its rows, as delayed parts that are not empty."""

    parts: list[Any]
    places: list[slice]
    shape: tuple[int, ...]
    dtype: Any
    kept: bool  # or else computed again whenever they are needed

    def __reduce__(self) -> NoReturn:
        raise TypeError("A task must be given its own part of a Dask array, not the whole.")

    def __getitem__(self, index: slice | Array) -> Array:
        """Fetch some rows."""
        rows = np.arange(*index.indices(self.shape[0])) if isinstance(index, slice) else index
        owners = np.searchsorted([place.stop for place in self.places], rows, "right")
        wanted = {k: np.flatnonzero(owners == k) for k in np.unique(owners)}
        tasks = (
            _task(_pick, self.parts[k], rows[at] - self.places[k].start) for k, at in wanted.items()
        )
        pieces = list(_compute(*tasks))
        out = np.empty(
            (len(rows), *self.shape[1:]), np.result_type(*{each.dtype for each in pieces})
        )
        for at in reversed(wanted.values()):
            out[at] = pieces.pop()
        return out

    def reduce(
        self, function: Callable[..., T], others: Sequence["Shards"], combine: Callable[[T, T], T]
    ) -> T:
        """Combine ``function(first row's number, part, *others' parts)`` in order, as a tree."""
        level = list(self._tasks(function, others))
        while len(level) > 1:
            groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
            level = [_task(partial(_fold, combine), *group) for group in groups]
        return _compute(*level)[0]

    def map(
        self, function: Callable[..., Any], others: Sequence["Shards"] = (), view: bool = False
    ) -> "Shards":
        """Apply a function to each part where it lies. A ``view`` is kept only if its part is."""
        return _collect(self._tasks(function, others), keep=self.kept or not view)

    def split(self, values: Array) -> "Shards":
        """Send out a value for each row."""
        parts = [_literal(values[place]) for place in self.places]
        return self.map(lambda _first, _part, own: own, [replace(self, parts=parts)])

    def spread(self, make: Callable[[slice], Any], n_rows: int) -> "Shards":
        """Return another table with as many parts, each of which is made from its place."""
        ends = np.linspace(0, n_rows, len(self.parts) + 1).astype(int).tolist()
        return _collect(_dealt((partial(make, slice(*each)),) for each in pairwise(ends)))

    def _tasks(self, function: Callable[..., Any], others: Sequence["Shards"]) -> Iterator[Any]:
        shared = _literal([function])  # The tasks share one copy of the function and its data.
        parts = zip(self.places, self.parts, *(each.parts for each in others), strict=True)
        return _dealt((_call, shared, place.start, *own) for place, *own in parts)


def read_shards(X: Any, read: Callable[[Any], Any], *, may_keep: bool = True) -> Shards:
    """Return a Dask table's blocks of whole rows, each passed through ``read``.

    A cluster keeps them. This process does so only if it ``may_keep`` them, and has the room.
    """
    if hasattr(X, "columns"):
        blocks, size = X.to_delayed(), math.nan
    else:
        X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
        rows = min(X.shape[0] / _ENOUGH_BLOCKS, _BLOCK_BYTES / (X.shape[1] * X.dtype.itemsize))
        if rows > 2 * X.chunksize[0]:  # This is false for unknown sizes, which are NaN.
            X = X.rechunk({0: int(rows) + 1})
        blocks, size = X.to_delayed().ravel(), X.nbytes
    tasks = _dealt((read, block) for block in blocks)
    if on_cluster():  # Workers can spill to disk, but this process must read a large table again.
        return _collect(tasks)
    if may_keep and math.isnan(size):
        size = 8 * len(blocks) * math.prod(_compute(_task(_describe, blocks[0]))[0][0])
    return _collect(tasks, keep=may_keep and size < available_bytes() / 2)


def on_cluster() -> bool:
    """Return whether Dask's tasks run in other processes' memory."""
    return bool(_worker_threads())


def _worker_threads() -> list[str]:
    """Return the worker of each thread in the cluster, or nothing for a local scheduler."""
    from dask.base import get_scheduler

    client: Any = getattr(get_scheduler(), "__self__", None)
    counts = client.nthreads() if hasattr(client, "nthreads") else {}
    return [
        name for k in range(max(counts.values(), default=0)) for name in counts if k < counts[name]
    ]


def _dealt(calls: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield tasks that go to the workers in turn, unless one is lost or falls behind.

    Left alone, the scheduler drifts to an uneven deal, and then every pass waits for one worker.
    """
    import dask

    places = [{"workers": [name], "allow_other_workers": True} for name in _worker_threads()]
    for call, place in zip(calls, cycle(places or [{}]), strict=False):
        with dask.annotate(**place):
            task = _task(*call)
        yield task


def _collect(tasks: Iterator[Any], keep: bool = True) -> Shards:
    import dask

    parts = dask.persist(*tasks) if keep else tuple(tasks)
    shapes, dtypes = zip(*_compute(*(_task(_describe, part) for part in parts)), strict=True)
    ends = [0, *accumulate(shape[0] for shape in shapes)]
    full = [k for k, shape in enumerate(shapes) if shape[0]]
    places = [slice(ends[k], ends[k + 1]) for k in full]
    return Shards([parts[k] for k in full], places, (ends[-1], *shapes[0][1:]), dtypes[0], keep)


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    import dask

    return dask.delayed(function, pure=False)(*arguments)


def _literal(value: Any) -> Any:
    import dask

    return dask.delayed(value, pure=False, traverse=False)


def _compute(*tasks: Any) -> tuple[Any, ...]:
    import dask

    return dask.compute(*tasks, optimize_graph=False)


def _call(shared: list[Callable[..., T]], *arguments: Any) -> T:
    return shared[0](*arguments)


def _fold(combine: Callable[[T, T], T], *terms: T) -> T:
    return reduce(combine, terms)


def _describe(part: Any) -> tuple[tuple[int, ...], Any]:
    return part.shape, getattr(part, "dtype", None)


def _pick(part: Any, rows: Array) -> Array:
    """Return a copy of some rows, since a view would keep the whole part in memory."""
    picked = part[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else part[rows]
    return picked.toarray() if hasattr(picked, "toarray") else np.require(picked, None, "O")
