"""The Potts model: log p(x) = sum_i h_i(x_i) + sum over i < j of J_ij(x_i, x_j) - log Z."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ..energy.enumeration import log_total, picks
from ..energy.precision import working_dtype
from ..energy.states import Categories
from ..kernels.bits.exchange import Temperatures
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import Device
from ..kernels.layout import Array, read_only
from ..kernels.maths.simd import PANEL
from ..kernels.potts import completions
from ..kernels.potts.chains import Model
from ..kernels.potts.conditionals import ABSENT, Pair
from ..kernels.potts.energies import row_energies
from ..runtime.blocking import CALL_WORK, Blocking, Gradients
from ..runtime.interrupts import short_calls
from ..runtime.threads import Threads
from .pair_marginals import pair_sums
from .sites import Sites, row_scores

# Chains see parameters that are clipped to this, so that their float32 sums are finite.
_HUGE = 1e30


class PottsEnumeration:
    """The weight of every state of a Potts model on the CPU. The first site changes fastest."""

    def __init__(self, states: Categories, couplings: Array, fields: Array) -> None:
        self._states, starts = states, states.starts
        self._logs = np.zeros(1)
        for site in range(len(states.sizes)):
            own = slice(starts[site], starts[site + 1])
            logits = fields[own, None]
            for other in range(site):
                pulls = couplings[own, starts[other] : starts[other + 1], None]
                logits = (pulls + logits[:, None]).reshape(len(logits), -1)
            self._logs = (logits + self._logs).ravel()

    def log_partition(self) -> float:
        """Return log Z."""
        return log_total(self._logs)

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        return self._states.decoded(picks(self._logs, n_rows, rng))


class PottsModel:
    """A `ChainModel` of categories. A block is rows of codes, of any dtype.

    Only `energy` and `site_losses` take sites that are `ABSENT`.
    """

    n_hidden = 0

    def __init__(self, sites: Sites, couplings: Array, fields: Array) -> None:
        self.sites = self.states = sites
        self.pair = self.couplings, self.fields = couplings, fields
        self.width = len(sites)
        self.device, self.dtype = sites.device, couplings.dtype
        self.row_work = (self.width + 48) * (sites.n_features + 2 * self.width)
        most = int(np.clip(4 * CALL_WORK // self.row_work, 256, 1024))
        blocking = Blocking(max(64, (1 << 23) // self.row_work), most, PANEL)
        # The chains of a group share each read of the couplings.
        self.chain_group = PANEL if sites.n_features < 2048 else 4 * PANEL
        self.blocking = blocking.on(self.device, 8 * self.width, self.row_work)

    def energy(self, block: Array) -> Array:
        """Return each row's energy."""
        # Up to twice as many rows as a site has states are too few to repay a pass over the matrix.
        if not self.device.is_gpu and block.size <= 2 * self.sites.n_features:
            codes = self.device.read_only(block, np.uint16)
            return row_energies(self.pair, self.sites.starts, codes)
        # A row's logits count each coupling twice, and each field once.
        present = block.astype(np.uint16) != ABSENT
        _, logits = row_scores(self.sites, self.pair, block)
        features = self.device.put(self.sites.starts[:-1]) + block.astype(np.int64) * present
        return -(logits + (self.fields[features] * present).sum(axis=1, dtype=np.float64)) / 2

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return one symmetric matrix, whose diagonal is the gradient by the fields."""
        out = self.sites.new_matrix(self.dtype)
        return (pair_sums(self.sites, block, -weights, Threads(1, self.device), out, less=None),)

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a site's state | the rest)."""
        return row_scores(self.sites, self.pair, block)[0]

    def completed_energies(self, completed: Array, free: Array) -> Array:
        """Return each completion's energy. See `Completing`."""
        return completions.completed_energies(*self._on_host, *_as_read(completed, free))

    def observed_losses(self, completed: Array, free: Array, log_shares: Array) -> Array:
        """Return each observed cell's -log p(its state | the row's other observed states)."""
        return completions.observed_losses(*self._on_host, *_as_read(completed, free), log_shares)

    @cached_property
    def _on_host(self) -> tuple[Pair, Array]:
        couplings, fields = (np.asarray(self.device.get(x), np.float64) for x in self.pair)
        return (couplings, fields), self.sites.starts

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains, numbered from ``first``, after ``n_steps`` sweeps."""
        chains, device = block.astype(self.sites.dtype)[:, None], self.device
        base, betas = np.zeros_like(self.fields), device.xp.ones(1, np.float32)
        for steps in short_calls(n_steps, self.row_work, len(block), device):
            self.exchange(chains, Temperatures(base, betas, key, (steps.start, steps.stop), first))
        return chains[:, 0]

    def exchange(self, states: Array, temperatures: Temperatures) -> Array:
        """Step replicas in place, and return how often each set's first pair has swapped."""
        codes = states[:, :, : self.width]
        return self.device.potts_chains.potts_exchange(self._kernel_model, codes, temperatures)

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that have taken a path from these rows, with only ``free`` sites drawn."""
        codes = block.astype(self.sites.dtype)
        log_weights = self.device.potts_chains.potts_path(self._kernel_model, codes, free, path)
        return Chains(codes, free, self.device.xp.zeros(1), log_weights)

    def given(self, row: Array, free: Array) -> "PottsModel":
        """Return the model of a row's ``free`` sites, given its others."""
        device, sites = self.device, Sites(self.sites.sizes[free], self.device)
        kept = device.put(np.flatnonzero(free[self.sites.owners]))
        held = device.put((self.sites.starts[:-1] + row.astype(np.intp))[~free])
        couplings = sites.new_matrix(self.dtype)
        couplings[: len(kept), : len(kept)] = self.couplings[kept[:, None], kept]
        fields = self.fields[kept] + self.couplings[held[:, None], kept].sum(0, np.float64)
        return PottsModel(sites, couplings, device.pad(fields, self.dtype))

    @cached_property
    def _kernel_model(self) -> Model:
        pair = self.pair
        if self.dtype != np.float32:
            couplings, fields = (np.clip(x, -_HUGE, _HUGE).astype(np.float32) for x in pair)
            pair = couplings, fields
        return self.device.potts_chains.arrange(pair, *self.sites.layout)

    def seeds(self, most: int) -> Array:
        """Return the rows that have one code throughout, such as all gaps."""
        sizes = self.sites.sizes
        return self.sites.indicators(np.arange(min(most, sizes.max()))[:, None] % sizes)

    def enumeration(self, _engine: Threads, /) -> PottsEnumeration:
        """Return the weights of all the states, which must be few."""
        return PottsEnumeration(self.sites, *map(self.device.get, self.pair))

    def mean_field(self, marginals: Array) -> Array:
        """Return the fields of independent sites with each row's marginals."""
        return self.sites.independent_fields(marginals)


def _as_read(completed: Array, free: Array) -> tuple[Array, Array]:
    return read_only(completed, np.uint16), read_only(free, np.uint8)


def from_tensors(
    sizes: Array, couplings: Array, fields: Array, device: Device, dtype: DTypeLike | None = None
) -> PottsModel:
    """Return the model with checked (L, L, q, q) couplings and (L, q) fields."""
    sites = Sites(sizes, device)
    dtype = working_dtype(dtype or np.float64, couplings, fields)
    return PottsModel(sites, *sites.pack(couplings, fields, dtype))
