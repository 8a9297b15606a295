"""Missing values from their conditional distribution given the rest of their rows."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import expit, softmax

from ...energy.protocols import BinaryModel, Completing, DiscreteModel
from ...inputs.missing import places_of
from ...kernels.layout import Array
from ...kernels.maths.simd import PANEL
from ...runtime.rows import Rows, dense, slices
from ...runtime.threads import Threads
from ..population import Population
from .completions import Completions, reduced_sizes

MOST_EXACT = 12  # Up to 2 ** 12 completions of a row are enumerated, at about the cost of chains.
_BLOCK_CELLS = 1 << 22  # Completed rows or chains hold up to this many cells at a time.
_REDUCED_WEIGHTS = 1 << 23  # The rows' small models hold up to this many weights at a time.
_LEAST_CHAINS = 8  # Each row has its own chains. With whole panels, a sweep skips all it observes.
_MOST_CHAINS = 2 * PANEL  # A mean takes so many, and a mode or a draw half.
_STEPS = 64  # Chains pass through this many temperatures, and then take as many sweeps.
_MOST_RETRY_STEPS = 1024  # A row whose weights were uneven is annealed again, more slowly.
_RETRY_WORK = 1 << 23  # One chain then takes up to this many multiplications.
_COOLING_BETAS = 1.0, 2.0, 30.0  # The search for a mode cools from each of these to the next.


class Batch(NamedTuple):
    """Some rows, with a mask of their missing values and the way to complete them."""

    numbers: Array
    rows: Array
    free: Array
    is_exact: bool  # If so, they lack equally many values, which are enumerated.
    is_reduced: bool  # If so, each one's chains run on a model of its missing columns.


def completions_of(block: Array, free: Array, sizes: Array) -> tuple[Array, Array]:
    """Return every completion of rows with equally many missing values, and which are valid.

    The others are padding: they repeat the last state of a column that has fewer than another.
    """
    sites = places_of(free)[1].reshape(len(block), 1, -1)
    radix = max(2, int(sizes.max()))
    places = radix ** np.arange(sites.shape[2] + 1)
    states = np.arange(places[-1])[:, None] // places[:-1] % radix
    completed = np.repeat(block[:, None], len(states), axis=1)
    values = np.minimum(states, sizes[sites] - 1)
    np.put_along_axis(completed, sites, values, axis=2)
    return completed, (values == states).all(axis=2)


@dataclass
class Imputer:
    """Fills rows with their likeliest completion, each bit's probability, or a draw."""

    exact: DiscreteModel  # in float64
    quick: DiscreteModel  # in the precision that suits chains
    marginals: Callable[[], Array]
    how: str
    engine: Threads
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.marginals = cache(self.marginals)
        most = _MOST_CHAINS if self.how == "mean" else max(_LEAST_CHAINS, _MOST_CHAINS // 2)
        self._n_chains = min(max((1 << 20) // self.quick.row_work, _LEAST_CHAINS), most)
        self._sizes = self.exact.states.sizes
        self._radix = max(2, int(self._sizes.max()))

    def fill(self, rows: Rows, missing: Any) -> Array:
        """Return a code, or a value in [0, 1], for each cell that a mask marks, row by row."""
        counts = missing.sum(axis=1)
        ends = np.cumsum(counts)
        out, n_states = np.empty(ends[-1]), _BLOCK_CELLS // max(64, rows.width)
        with self.engine.stage("imputing", int((counts > 0).sum()), "row") as advance:
            for batch in self.batches(rows, missing, self._n_chains, n_states, are_all=False):
                own = counts[batch.numbers]
                places = np.repeat(ends[batch.numbers] - np.cumsum(own), own) + np.arange(own.sum())
                out[places] = self._exactly(batch) if batch.is_exact else self._by_chains(batch)
                advance(len(own))
        return out

    def batches(
        self, rows: Rows, missing: Any, n_chains: int, n_states: int, *, are_all: bool
    ) -> Iterator[Batch]:
        """Yield rows that are completed alike, up to about ``n_states`` completions at a time."""
        most, counts = int(MOST_EXACT / math.log2(self._radix)), missing.sum(axis=1)
        sizes = 0 * counts
        if counts.max() > most:
            sizes = reduced_sizes(self.quick, missing, n_chains) * (counts > most)
        kinds = np.minimum(counts, most + 1) + (sizes > 0)
        for kind in np.flatnonzero(np.bincount(kinds[are_all | (kinds > 0)])).tolist():
            chosen, is_exact = np.flatnonzero(kinds == kind), kind <= most
            n_rows = n_states // (self._radix**kind if is_exact else n_chains)
            n_rows = min(n_rows, _REDUCED_WEIGHTS // max(1, int(sizes[chosen].max())))
            for index in slices(len(chosen), max(1, n_rows)):
                some = chosen[index]
                yield Batch(some, rows.take(some), dense(missing, some), is_exact, kind > most + 1)

    def enumerated(self, block: Array, free: Array) -> tuple[Array, Array]:
        """Return every completion of rows that lack equally many values, and their energies."""
        completed, exists = completions_of(block, free, self._sizes)
        if isinstance(self.exact, Completing):
            energies = self.exact.completed_energies(completed, free)
        else:
            energies = self.engine.energies(self.exact, Rows(completed.reshape(-1, free.shape[1])))
        return completed, np.where(exists, energies.reshape(exists.shape), np.inf)

    def _exactly(self, batch: Batch) -> Array:
        block, free = batch.rows, batch.free
        if self.exact.states.has_mean and not self.exact.n_hidden and free[0].sum() == 1:
            return self._lone_bits(block, free)
        completed, energies = self.enumerated(block, free)
        if self.how == "mean":
            return np.einsum("ns,nsk->nk", softmax(-energies, axis=1), completed)[free]
        if self.how == "sample":
            energies -= self.rng.gumbel(size=energies.shape)
        return completed[np.arange(len(block)), energies.argmin(axis=1)][free]

    def _lone_bits(self, block: Array, free: Array) -> Array:
        """Fill one bit in each row. With no hidden layer, its log-odds cost less than energies."""
        model = cast(BinaryModel, self.exact)
        odds = self.engine.each(model.log_odds, Rows(block), model.blocking, model.width)[free]
        if self.how == "mean":
            return expit(odds)
        return odds > (self.rng.logistic(size=len(odds)) if self.how == "sample" else 0)

    def _by_chains(self, batch: Batch) -> Array:
        """Anneal quickly, then slowly for rows whose modes' shares were left to a few chains."""
        out, waste = self._annealed(batch, _STEPS)
        hard = waste > 1
        n_steps = min(_RETRY_WORK // self.quick.row_work, _MOST_RETRY_STEPS)
        if hard.any() and n_steps >= 2 * _STEPS:
            again = batch._replace(rows=batch.rows[hard], free=batch.free[hard])
            out[hard] = self._annealed(again, n_steps)[0]
        return out[batch.free]

    def completions(self, batch: Batch, n_chains: int) -> Completions:
        """Return a batch as so many chains for each row see it."""
        return Completions(
            self.quick, batch.rows, batch.free, n_chains, self.engine, is_reduced=batch.is_reduced
        )

    def _annealed(self, batch: Batch, n_steps: int) -> tuple[Array, Array]:
        """Return one whole row from each row's chains, and how uneven their weights were."""
        rows, count = self.completions(batch, self._n_chains), len(batch.rows)
        chains = rows.annealed(self.marginals(), n_steps, self.rng)
        if self.how == "mode":
            return _likeliest(rows, chains), chains.waste
        chains.sums.fill(0)
        chains.run(np.ones(_STEPS))
        if self.how == "mean":
            values = np.minimum(rows.by_row(chains.sums).mean(axis=1) / _STEPS, 1)
        else:
            picks = self.rng.integers(self._n_chains, size=count)
            values = rows.by_row(chains.states)[np.arange(count), picks]
        return rows.filled(values[:, None])[:, 0], chains.waste


def _likeliest(rows: Completions, chains: Population) -> Array:
    """Cool the chains, climb from them, and keep each row's best.

    Cold chains find the mode of both layers together, which need not be the visible layer's. So the
    climb starts from warm ones too.
    """
    starts = []
    for warm, cold in itertools.pairwise(_COOLING_BETAS):
        chains.run(np.geomspace(warm, cold, _STEPS // 2))
        starts.append(rows.by_row(chains.states).copy())
    return rows.climbed(np.concatenate(starts, axis=1))
