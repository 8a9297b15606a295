"""Chains that cool from independent sites to a model, and the weights that make them exact.

There are two paths. The one from the data's rates is the shorter. But its starting point pulls
towards the commoner of two opposite modes, and can lose the other, which the one from fair coins
keeps. Losing a mode lowers a path's estimate of Z, so callers try both and trust the higher.
"""

import math
from functools import partial

import numpy as np
from scipy.special import logit, logsumexp, softmax

from ..data.memory import require_memory
from ..data.rows import Rows, slices
from ..engines.threads import Threads, cut
from ..kernels.layout import Array
from ..kernels.tempering import Path
from ..models.potts import PottsModel
from ..models.protocols import CALL_WORK, Blocking, Model
from ..solvers.minibatch import new_key

_RAREST = 0.002  # a start any surer of a bit would seldom try its other value
_CLEAR_LEAD = 1.0  # in log evidence; a path that lost a mode can lead by less, through luck
_RATE_CHAINS, _RATE_SWEEPS = 128, 32
_SEGMENT_STEPS = 16  # between looks at the weights

Discrete = Model | PottsModel  # its states are bits or codes, and its rates are by bit or feature


def starting_fields(model: Discrete, rates: Array) -> tuple[Array, Array]:
    """Return the fields that the two paths start from: the rates', and then zeros."""
    link = np.log if isinstance(model, PottsModel) else logit
    return link(np.clip(rates, _RAREST, 1 - _RAREST)), np.zeros(len(rates))


def _starting_weights(model: Discrete, base: Array, rows: Array, free: Array) -> Array:
    """Return the log of the total weight of each row's completions, with fields ``base`` alone."""
    if isinstance(model, PottsModel):
        firsts = model.sites.starts[:-1]
        totals, own = np.logaddexp.reduceat(base, firsts), base[firsts + rows.astype(np.intp)]
        return np.where(free, totals, own).sum(axis=1)
    hidden = model.n_hidden * math.log(2)
    return np.where(free, np.logaddexp(0, base), rows * base).sum(axis=1) + hidden


class Population:
    """``size`` chains for each of some rows, whose sites that are not ``free`` stay as they are.

    ``states`` and ``sums`` are on the device, a row's chains together. The mean of a row's weights,
    which are on the host, is an unbiased estimate of the total weight of its completions.
    A row's chains are worth about ``size / (1 + waste)`` independent ones after `anneal`.
    """

    def __init__(
        self,
        model: Discrete,
        base: Array,
        size: int,
        engine: Threads,
        rng: np.random.Generator,
        clamps: tuple[Array, Array] | None = None,
    ) -> None:
        self._model, self._engine, self._rng, self._beta = model, engine, rng, 0.0
        rows, free = clamps or (np.zeros((1, model.width)), np.ones((1, model.width), bool))
        device, count = engine.device, size * len(rows)
        work = f"Running {count:,} chains"
        require_memory(count * (12 * model.width + 32), work, "Lower n_chains.", device)
        self._base = device.put(base)
        self.states, self._free = (
            np.repeat(device.put(each), size, axis=0) for each in (rows.astype(np.float32), free)
        )
        self.sums = np.zeros_like(self.states)
        hot = _starting_weights(model, base, rows, free)
        self.log_weights = np.repeat(hot[:, None], size, axis=1)
        self.waste = np.zeros(len(rows))
        most = int(np.clip(CALL_WORK // model.row_work // _SEGMENT_STEPS, 64, 512))
        blocking = Blocking(64, most, 64).on(device, 8 * model.width, model.row_work)
        self._blocks = cut(len(self.states), blocking)
        self.run(np.zeros(1))

    def run(self, betas: Array) -> None:
        """Sweep once at each inverse temperature."""
        device, log_weights = self._engine.device, self.log_weights.reshape(-1)

        def part(index: slice, path: Path) -> None:
            chains = self._model.temper(self.states[index], self._free[index], path)
            self.states[index] = chains.states
            self.sums[index] += chains.sums
            log_weights[index] += device.get(chains.log_weights)

        most = CALL_WORK * device.speed // (self._model.row_work * self._blocks[0].stop)
        for steps in slices(len(betas), int(np.clip(most, 1, 1024))):
            path = partial(Path, self._base, np.r_[self._beta, betas[steps]], new_key(self._rng))
            self._engine.run([partial(part, index, path(index.start)) for index in self._blocks])
            self._beta = betas[steps][-1]

    def anneal(self, n_steps: int) -> None:
        """Cool to the model itself, and leave each row's chains with equal weights."""
        betas = np.linspace(0, 1, n_steps + 1)[1:]
        for steps in slices(n_steps, _SEGMENT_STEPS):
            self.run(betas[steps])
            self._resample(always=steps.stop == n_steps)

    def log_evidence(self) -> Array:
        """Return the log of each row's mean weight."""
        return logsumexp(self.log_weights, axis=1) - math.log(self.log_weights.shape[1])

    def _resample(self, *, always: bool) -> None:
        """Copy chains in proportion to their weights, in the rows where half are wasted."""
        shares, (n_rows, size) = softmax(self.log_weights, axis=1), self.log_weights.shape
        waste = size * (shares**2).sum(axis=1, keepdims=True) - 1
        uneven = always | (waste > 1)
        self.waste += (waste * uneven).ravel()
        if uneven.any():
            edges = np.cumsum(np.where(uneven, size * shares, 1), axis=1)
            phases = self._rng.uniform(0.001, 0.999, (n_rows, 1))  # systematic resampling
            copies = np.diff(np.floor(edges + phases), axis=1, prepend=0).astype(int)
            parents = np.repeat(np.arange(n_rows * size), copies.ravel())
            self.states = self.states[self._engine.device.put(parents)]
            self.log_weights = np.where(uneven, self.log_evidence()[:, None], self.log_weights)

    def keep_the_likelier(self, other: "Population") -> None:
        """Take another annealed population's chains for the rows where it is clearly better."""
        better = other.log_evidence() - self.log_evidence() > _CLEAR_LEAD
        taken = self._engine.device.put(np.repeat(better, self.log_weights.shape[1]))
        self.states = np.where(taken[:, None], other.states, self.states)
        self.waste = np.where(better, other.waste, self.waste)


def annealed(
    model: Discrete,
    rates: Array,
    size: int,
    n_steps: int,
    engine: Threads,
    rng: np.random.Generator,
    clamps: tuple[Array, Array] | None = None,
) -> Population:
    """Return chains at the model's own temperature, each row's from its better path."""
    first, second = (
        Population(model, base, size, engine, rng, clamps) for base in starting_fields(model, rates)
    )
    first.anneal(n_steps)
    second.anneal(n_steps)
    second.keep_the_likelier(first)
    return second


def count_rates(model: Discrete) -> int:
    """Return how many rates describe a model's data: one for each bit, or each column's state."""
    return model.sites.n_features if isinstance(model, PottsModel) else model.width


def typical_rates(model: Discrete, engine: Threads, rng: np.random.Generator) -> Array:
    """Return rough rates for a model whose data are unknown."""
    population = Population(model, np.zeros(count_rates(model)), _RATE_CHAINS, engine, rng)
    population.run(np.linspace(0, 1, 8 * _RATE_SWEEPS))
    if isinstance(model, PottsModel):  # its chains keep no sums
        return model.sites.rates(Rows(population.states))
    population.sums.fill(0)
    population.run(np.ones(_RATE_SWEEPS))
    return engine.device.get(population.sums.mean(axis=0)) / _RATE_SWEEPS
