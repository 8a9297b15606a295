"""The Potts model: log p(x) = sum_i h_i(x_i) + sum over i < j of J_ij(x_i, x_j) - log Z."""

from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from ..engines.blocking import CALL_WORK, Blocking
from ..engines.interrupts import short_calls
from ..engines.threads import Threads
from ..kernels import layout
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import CPU, Device
from ..kernels.layout import Array
from ..kernels.maths.simd import PANEL
from ..kernels.potts.chains import potts_path
from .enumeration import PottsEnumeration
from .precision import working_dtype
from .sites import Sites, row_scores


class PottsModel:
    """A `DiscreteModel` of categories. A block is rows of codes, of any dtype.

    Its chains run on the CPU only.
    """

    def __init__(self, sites: Sites, couplings: Array, fields: Array) -> None:
        self.sites, self.states, self.couplings, self.fields = sites, sites, couplings, fields
        self.pair = couplings, fields
        self.width, self.device, self.dtype = len(sites), sites.device, couplings.dtype
        self.row_work = 2 * (self.width + 16) * sum(layout.padded(int(q), 32) for q in sites.sizes)
        most = int(np.clip(4 * CALL_WORK // self.row_work, 256, 4096))
        blocking = Blocking(max(64, (1 << 23) // self.row_work), most, PANEL)
        self.blocking = blocking.on(self.device, 8 * self.width, self.row_work)

    def energy(self, block: Array) -> Array:
        """Return each row's energy. Its logits count each coupling twice, and each field once."""
        features = self.device.put(self.sites.starts[:-1]) + block.astype(np.int64)
        return (
            -(
                row_scores(self.sites, self.pair, block)[1]
                + self.fields[features].sum(axis=1, dtype=np.float64)
            )
            / 2
        )

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a site's state | the rest)."""
        return row_scores(self.sites, self.pair, block)[0]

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
