"""Sums over every state of a small model."""

import math

import numpy as np
from scipy.special import expit, logsumexp, softmax

from ..data.rows import Rows, to_bits
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.potts import PottsModel, Sites
from ..models.protocols import Model
from ..objectives.blocks import Blocks

MOST_BITS = 25
_MOST_STATES = 1 << 24  # of a Potts model, whose weights are all held at once
_KERNEL_BITS = 12  # summed by the kernel for each row; the rows run through the other bits


def is_small(model: Model) -> bool:
    """Return whether a model has few enough states to enumerate, in either layer."""
    return min(model.width, model.n_hidden or model.width) <= MOST_BITS


def _log_marginals(model: Model, codes: Array, n_fixed: int, engine: Threads) -> Array:
    """Return the log of the total weight of the states that start with each code's first bits."""
    rows = Rows(to_bits(codes, model.width))
    own = -engine.energies(model, rows)
    if n_fixed == model.width:
        return own
    rest = Blocks([np.arange(n_fixed, model.width)], engine.device)
    return own + rest.losses(model, rows, engine)  # p(first bits) = p(row) / p(rest | first bits)


class Enumeration:
    """The marginal weights of a model's first bits, from which Z and exact draws follow."""

    def __init__(self, model: Model, engine: Threads) -> None:
        self._model, self._narrow, self._engine = model, model.narrowest(), engine
        self._n_first = max(0, self._narrow.width - _KERNEL_BITS)
        codes = np.arange(1 << self._n_first)
        self._logs = _log_marginals(self._narrow, codes, self._n_first, engine)

    def log_partition(self) -> float:
        """Return log Z."""
        return float(logsumexp(self._logs))

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws. Those that agree so far are split together, bit by bit."""
        counts = rng.multinomial(n_rows, softmax(self._logs))
        codes = np.arange(len(counts))
        for bit in range(self._n_first, self._narrow.width):
            codes, counts = codes[counts > 0], counts[counts > 0]
            codes = np.concatenate([codes, codes | 1 << bit])
            off, on = np.split(_log_marginals(self._narrow, codes, bit + 1, self._engine), 2)
            n_on = rng.binomial(counts, expit(on - off))
            counts = np.concatenate([counts - n_on, n_on])
        states = to_bits(rng.permutation(np.repeat(codes, counts)), self._narrow.width)
        if self._narrow is self._model:
            return states
        seed, device = int(rng.integers(1 << 62)), self._engine.device

        def emit(block: Array, first: int) -> Array:
            means = self._model.visible_means(block)
            return device.put(np.random.default_rng([seed, first]).random(means.shape)) < means

        out = np.empty((n_rows, self._model.width), bool)
        return self._engine.apply(emit, Rows(states), self._model.blocking, out)


class PottsEnumeration:
    """The weight of every state of a Potts model on the CPU. The first site changes fastest."""

    def __init__(self, model: PottsModel) -> None:
        self._sizes, starts = model.sites.sizes, model.sites.starts
        self._logs = np.zeros(1)
        for site in range(model.width):
            own = slice(starts[site], starts[site + 1])
            logits = model.fields[own, None]
            for other in range(site):
                pulls = model.couplings[own, starts[other] : starts[other + 1], None]
                logits = (pulls + logits[:, None]).reshape(len(logits), -1)
            self._logs = (logits + self._logs).ravel()

    @staticmethod
    def suits(sites: Sites) -> bool:
        """Return whether a model has few enough states."""
        return math.prod(sites.sizes.tolist()) <= _MOST_STATES

    def log_partition(self) -> float:
        """Return log Z."""
        return float(self._logs.max() + np.log(self._odds().sum()))

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        totals = np.cumsum(self._odds())
        picks = np.searchsorted(totals, rng.random(n_rows) * totals[-1], "right")
        return picks[:, None] // np.cumprod(np.r_[1, self._sizes[:-1]]) % self._sizes

    def _odds(self) -> Array:
        return np.exp(self._logs - self._logs.max())
