"""The Potts model: log p(x) = sum_i h_i(x_i) + sum over i < j of J_ij(x_i, x_j) - log Z.

A feature is one state of one site. The parameters are a vector and a symmetric matrix of features.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..engines.blocking import CALL_WORK, Blocking, Sums
from ..engines.interrupts import short_calls
from ..engines.threads import Threads
from ..kernels import layout
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import CPU, Device
from ..kernels.layout import Array
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.potts.chains import potts_path
from ..kernels.potts.conditionals import Pair
from .enumeration import PottsEnumeration
from .precision import working_dtype
from .states import Categories

# Adds up a function over some slices, on threads or in turn.
Adder = Callable[[Callable[[slice], Sums], list[slice]], Sums]


def in_turn(part: Callable[[slice], Sums], pieces: list[slice]) -> Sums:
    """Be an `Adder` of losses alone, on this thread."""
    return sum(part(piece)[0] for piece in pieces), ()


class Sites(Categories):
    """`Categories`, with their features laid out for a device's kernels."""

    def __init__(self, sizes: Array, device: Device = CPU) -> None:
        super().__init__(sizes)
        self.device, self.side = device, layout.padded(self.n_features, LANES)
        self.owners = np.repeat(np.arange(len(sizes)), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def strips(self, n_rows: int) -> list[slice]:
        """Return runs of sites that suit one call of the kernel."""
        width, strips, first = self.device.potts.strip_width(n_rows), [], 0
        while first < len(self):
            stop = int(np.searchsorted(self.starts, self.starts[first] + width, "right")) - 1
            strips.append(slice(first, max(stop, first + 1)))
            first = strips[-1].stop
        return strips

    def index(self, block: Array) -> Any:
        """Return rows of codes as the device's kernel wants them."""
        return self.device.potts.index_rows(self.device.read_only(block, np.uint16), self.starts)

    def sums(self, values: Array) -> Array:
        """Return, for each feature, the sum of a host vector over its site."""
        return np.add.reduceat(values, self.starts[:-1])[self.owners]

    def new_matrix(self, dtype: DTypeLike) -> Array:
        """Allocate a matrix of features, and clear its padding alone."""
        matrix = self.device.empty(self.side, self.side, dtype, LANES)
        matrix[self.n_features :] = 0
        matrix[:, self.n_features :] = 0
        return matrix

    def pack(self, couplings: Array, fields: Array, dtype: DTypeLike) -> Pair:
        """Return (L, L, q, q) couplings and (L, q) fields by feature, on the device."""
        matrix, present = self.new_matrix(dtype), self._present()
        for site, rows in enumerate(self._rows(matrix)):
            own = self.device.put(couplings[site]).transpose(1, 0, 2)[: len(rows)]
            rows[:] = own.reshape(len(rows), -1)[:, present]
        return matrix, self.device.pad(self.device.put(fields).reshape(-1)[present], dtype)

    def unpack(self, pair: Pair, dtype: DTypeLike) -> Pair:
        """Undo `pack`, with zeros for the states that a site lacks."""
        xp, n_sites, q = self.device.xp, len(self), int(self.sizes.max())
        couplings, fields = xp.empty((n_sites, n_sites, q, q), dtype), xp.zeros(n_sites * q, dtype)
        present = self._present()
        fields[present] = pair[1][: self.n_features]
        for site, rows in enumerate(self._rows(pair[0])):
            own = xp.zeros((q, n_sites * q), rows.dtype)
            own[: len(rows), present] = rows
            couplings[site] = own.reshape(q, n_sites, q).transpose(1, 0, 2)
        return couplings, fields.reshape(n_sites, q)

    def _rows(self, matrix: Array) -> list[Array]:
        return [matrix[low:high, : self.n_features] for low, high in pairwise(self.starts.tolist())]

    def _present(self) -> Array | slice:
        """Return where the features are in a flattened (L, q) array."""
        present = np.arange(self.sizes.max()) < self.sizes[:, None]
        return slice(None) if present.all() else self.device.put(np.flatnonzero(present))


class PottsModel:
    """A `DiscreteModel` of categories. A block is rows of codes, of any dtype.

    Its chains run on the CPU only.
    """

    def __init__(self, sites: Sites, couplings: Array, fields: Array) -> None:
        self.sites, self.states, self.couplings, self.fields = sites, sites, couplings, fields
        self.width, self.device, self.dtype = len(sites), sites.device, couplings.dtype
        self.row_work = 2 * (self.width + 16) * sum(layout.padded(int(q), 32) for q in sites.sizes)
        most = int(np.clip(4 * CALL_WORK // self.row_work, 256, 4096))
        blocking = Blocking(max(64, (1 << 23) // self.row_work), most, PANEL)
        self.blocking = blocking.on(self.device, 8 * self.width, self.row_work)

    def energy(self, block: Array) -> Array:
        """Return each row's energy. Its logits count each coupling twice, and each field once."""
        features = self.device.put(self.sites.starts[:-1]) + block.astype(np.int64)
        return -(self._scores(block)[1] + self.fields[features].sum(axis=1, dtype=np.float64)) / 2

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a site's state | the rest)."""
        return self._scores(block)[0]

    def site_sums(self, index: Any, weights: Array, add: Adder = in_turn) -> Sums:
        """Return the weighted sum of `site_losses` over indexed rows, and its gradient.

        A pair's derivative is the sum of its two entries, and entries within a site mean nothing.
        """
        shares = self.device.pad(weights, self.dtype)
        gradients = self.sites.new_matrix(self.dtype), np.zeros_like(self.fields)

        def part(sites: slice) -> Sums:
            scores = self.device.zeros(2, len(weights), np.float64)
            self._visit(index, shares, sites, scores, gradients)
            return float(np.einsum("i,i", scores[0, : len(weights)], weights)), ()

        return add(part, self.sites.strips(len(weights)))[0], gradients

    def _scores(self, block: Array) -> Array:
        index, scores = self.sites.index(block), self.device.zeros(2, len(block), np.float64)
        shares = self.device.zeros(1, len(block), self.dtype)[0]
        for sites in self.sites.strips(len(block)):
            self._visit(index, shares, sites, scores, None)
        return scores[:, : len(block)]

    def _visit(
        self, index: Any, shares: Array, sites: slice, scores: Array, gradients: Pair | None
    ) -> None:
        parameters, starts = (self.couplings, self.fields), self.sites.starts
        self.device.potts.conditionals(parameters, starts, index, shares, sites, scores, gradients)

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains, numbered from ``first``, after ``n_steps`` sweeps."""
        free = np.ones(block.shape, bool)
        for steps in short_calls(n_steps, self.row_work * self.blocking.most, CPU):
            path = self.sites.at_model(
                np.ones(steps.stop - steps.start + 1), len(block), key + steps.start, first
            )
            block = self.temper(block, free, path).states
        return block

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that have taken a path from these rows, with only ``free`` sites drawn.

        Neighbouring chains with one base are swept together, on a key of their own.
        """
        starts, log_weights = self.sites.starts, np.empty(len(block))
        features = np.ascontiguousarray(starts[:-1] + block, np.uint32)
        pulls = layout.zeros(PANEL, self.sites.sizes.max(), self.dtype)
        excess = layout.empty(pulls.shape[1], PANEL, self.dtype)
        work = pulls, excess, layout.empty(len(excess), PANEL, self.dtype)
        for low, high in pairwise([0, *np.flatnonzero(np.diff(path.labels)) + 1, len(block)]):
            label, totals = int(path.labels[low]), layout.zeros(2, high - low, np.float64)
            chains = features[low:high], layout.read_only(free[low:high], bool), totals
            own = path._replace(bases=path.bases[[label]].astype(self.dtype), key=path.key + label)
            potts_path((self.couplings, self.fields), starts, chains, own, work)
            log_weights[low:high] = totals[1, : high - low]
        return Chains(features - starts[:-1], free, np.zeros(1), log_weights)

    def enumeration(self, _engine: Threads, /) -> PottsEnumeration:
        """Return the weights of all the states, which must be few."""
        return PottsEnumeration(self.sites, self.couplings, self.fields)

    def mean_field(self, rates: Array) -> Array:
        """Return the fields of independent sites with each row's rates."""
        return np.log(rates)


def from_tensors(
    sizes: Array, couplings: Array, fields: Array, device: Device, dtype: DTypeLike | None = None
) -> PottsModel:
    """Return the model with checked (L, L, q, q) couplings and (L, q) fields."""
    sites, dtype = Sites(sizes, device), working_dtype(dtype or np.float64, couplings, fields)
    return PottsModel(sites, *sites.pack(couplings, fields, dtype))
