"""The user's rows, left where they are and decoded a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels.devices import CPU, Device
from ..kernels.layout import Array

_SCAN_CELLS = 1 << 17  # a block that stays in cache while NumPy passes over it several times
_CHUNK_CELLS = 1 << 18
_MERGED_CELLS = 1 << 22  # `Rows.merged` gives up past either of these
_MERGED_ROWS = 1 << 16
_HELD_CELLS = 1 << 24  # of float64, past which `Rows.held` decodes on each pass


def dense(table: Any, index: slice | Array) -> Array:
    """Return some rows of an array or a CSR matrix as an array."""
    return table[index].toarray() if sparse.issparse(table) else table[index]


def slices(stop: int, size: int, first: int = 0) -> list[slice]:
    """Cut ``range(first, stop)`` into pieces of ``size``, the last one shorter."""
    return [slice(start, min(start + size, stop)) for start in range(first, stop, size)]


def to_bits(codes: Array, width: int) -> Array:
    """Return the states that some codes stand for: a code has the k-th bit in place k."""
    octets = codes.astype("<u4")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=width, bitorder="little").view(bool)


def scan(table: Any) -> Iterator[tuple[slice, Array]]:
    """Yield a table in small dense blocks, each with its place."""
    for index in slices(table.shape[0], max(1, _SCAN_CELLS // table.shape[1])):
        yield index, dense(table, index)


@dataclass(frozen=True)
class Generated:
    """A table whose rows are computed when they are asked for, by slices."""

    shape: tuple[int, int]
    make: Callable[[slice], Array]

    def __getitem__(self, index: slice) -> Array:
        return self.make(slice(*index.indices(self.shape[0])[:2]))


@dataclass(frozen=True)
class Rows:
    """A checked table with its weights."""

    table: Any  # an array, a CSR matrix or `Generated`, never modified
    weights: Array | None = None
    decode: Callable[[Array], Array] | None = None  # from stored values to the model's
    columns: Array | None = None  # the ones that the model sees

    def __len__(self) -> int:
        return int(self.table.shape[0])

    @property
    def width(self) -> int:
        """The columns in a block."""
        return int(self.table.shape[1]) if self.columns is None else len(self.columns)

    @property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def n_counted(self) -> int:
        """The rows of positive weight, which is the length of an epoch."""
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    def take(self, index: slice | Array) -> Array:
        """Return some rows' values as a dense array of any real dtype and layout."""
        block = dense(self.table, index)
        if self.columns is not None:
            block = block[:, self.columns]
        return block if self.decode is None else self.decode(block)

    def chunks(self) -> list[slice]:
        """Return blocks that suit a pass by NumPy."""
        return slices(len(self), max(64, _CHUNK_CELLS // self.width))

    def batches(self, order: Array, size: int) -> Iterator[Array]:
        """Yield the rows that ``order`` numbers, ``size`` at a time."""
        for chunk in slices(len(order), size * self.batches_at_once(size)):
            block = self.take(order[chunk])
            yield from (block[index] for index in slices(len(block), size))

    def batches_at_once(self, size: int) -> int:
        """Return how many batches to take together, so that the cost of a call is spread thin."""
        return max(1, _CHUNK_CELLS // (self.width * size))

    def shares(self, index: slice, mean_weight: float) -> Array:
        """Return some rows' weights, scaled to average 1 so that float32 can hold them."""
        if self.weights is None:
            return np.ones(index.stop - index.start)
        return self.weights[index] / mean_weight

    def means(self) -> Array:
        """Return each column's weighted mean: exactly 0 or 1 for a constant binary column."""
        on, off = np.zeros((2, self.width))
        for index in slices(len(self), max(1, _SCAN_CELLS // self.width)):
            # One dtype and layout, so that the container cannot change the rounding.
            block = np.ascontiguousarray(self.take(index), np.float32)
            if self.weights is None:
                sums = block.sum(axis=0)
                on, off = on + sums, off + (len(block) - sums)
            else:
                on += np.einsum("n,ni->i", self.weights[index], block)
                off += np.einsum("n,ni->i", self.weights[index], 1 - block)
        return on / (on + off)

    def merged(self) -> "Rows":
        """Return binary rows with repeats turned into weights, or these rows if too many differ.

        The result is sorted and small, so it also spares a solver the decoding on each pass.
        """
        words = -(-self.width // 64)
        most = max(1, min(_MERGED_ROWS, _MERGED_CELLS // self.width))
        packed, weights = np.empty((0, words), np.uint64), np.empty(0)
        for index in slices(len(self), max(1, most // 2)):
            bits = np.packbits(self.take(index).astype(bool, copy=False), axis=1)
            block = np.zeros((len(bits), 8 * words), np.uint8)
            block[:, : bits.shape[1]] = bits
            packed = np.concatenate([packed, block.view(np.uint64)])
            weights = np.concatenate([weights, self.shares(index, 1.0)])
            order = np.lexsort(packed.T)
            order = order[weights[order] > 0]
            packed = packed[order]
            fresh = np.ones(len(packed), bool)
            fresh[1:] = (packed[1:] != packed[:-1]).any(axis=1)
            packed, weights = packed[fresh], np.add.reduceat(weights[order], np.flatnonzero(fresh))
            if len(packed) > most:
                return self
        return Rows(np.unpackbits(packed.view(np.uint8), axis=1, count=self.width), weights)

    def held(self) -> "Rows":
        """Return real values decoded once, or these rows if they are too many."""
        if len(self) * self.width > _HELD_CELLS:
            return self
        table = np.empty((len(self), self.width))
        for index in self.chunks():
            table[index] = self.take(index)
        return Rows(table, self.weights)

    def kept_on(self, device: Device) -> "Rows":
        """Return bits or float32 values on a device, or these rows if they should stay here."""
        dtype = np.dtype(np.float32 if self.take(slice(1)).dtype.kind == "f" else np.uint8)
        if not device.can_keep(len(self) * (self.width * dtype.itemsize + 8)):
            return self
        table = device.xp.empty((len(self), self.width), dtype)
        for index in slices(len(self), max(1, _MERGED_CELLS // self.width)):
            table[index] = device.put(self.take(index).astype(dtype, copy=False))
        return DeviceRows(table, self.weights, device=device)

    def shuffled(self, rng: np.random.Generator, count: int | None = None) -> Array:
        """Return row numbers for one epoch, or ``count`` of them, in proportion to the weights.

        Systematic resampling gives each row its expected count to within one. Unlike a weighted
        gradient, it keeps a heavy row from making one huge step.
        """
        phase = rng.uniform(0.001, 0.999)  # clear of the ends, where rounding could move a draw
        if self.weights is None:
            return rng.permutation(len(self))[:count]
        length, cumulative = self.n_counted, np.cumsum(self.weights)
        points = (rng.permutation(length)[:count] + phase) * (cumulative[-1] / length)
        return np.searchsorted(cumulative, points)


@dataclass(frozen=True)
class DeviceRows(Rows):
    """Decoded rows on a device, for a solver. Row numbers and ``weights`` stay on the host."""

    device: Device = CPU

    @cached_property
    def _weights(self) -> Array:
        xp = self.device.xp
        return xp.ones(len(self)) if self.weights is None else self.device.put(self.weights)

    def take(self, index: slice | Array) -> Array:
        """Return some rows, on the device."""
        return self.table[index if isinstance(index, slice) else self.device.put(index)]

    def shares(self, index: slice, mean_weight: float) -> Array:
        """Return some rows' scaled weights, on the device."""
        return self._weights[index] / mean_weight
