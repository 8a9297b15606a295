"""Sums over every state of a small model."""

from functools import cached_property, partial

import numpy as np
from scipy.special import log_softmax

from ..kernels.layout import Array
from ..runtime.rows import Rows, to_bits
from ..runtime.threads import Threads
from .protocols import BinaryModel, subset_blocking

_TINY = np.finfo(float).tiny
_MOST_PREFIXES = 2048  # Draws fix several bits at once while that gives no more prefixes.
# Draws come from a list of every state if it has at most so many for each draw, within limits.
_LISTED_PER_DRAW = 16
_ALWAYS_LISTED, _MOST_LISTED = 1 << 12, 1 << 20
_KERNEL_BITS = 12  # The kernel sums over this many bits, and its rows run through the others.


def log_total(logs: Array) -> float:
    """Return the log of the sum of some finite weights, given their logs."""
    return float((most := logs.max()) + np.log(np.exp(logs - most).sum()))


def picks(logs: Array, n_rows: int, rng: np.random.Generator) -> Array:
    """Return independent draws of a place in a list of log-weights."""
    totals = np.cumsum(np.exp(logs - logs.max()))
    points, places = rng.random(n_rows) * totals[-1], np.empty(n_rows, np.intp)
    order = points.argsort()  # Searches in order are several times as quick.
    places[order] = totals.searchsorted(points[order], "right")
    return places


def _log_marginals(model: BinaryModel, codes: Array, n_fixed: int, engine: Threads) -> Array:
    """Return the log of the total weight of the states that start with each code's first bits."""
    rows = Rows(to_bits(codes, model.width))
    own = -engine.energies(model, rows)
    if n_fixed == model.width:
        return own
    rest = [engine.device.put(np.arange(n_fixed, model.width)[None])]
    losses = engine.each(partial(model.subset_losses, rest), rows, subset_blocking(model, rest))
    return own + losses  # p(first bits) = p(row) / p(rest | first bits)


class BitEnumeration:
    """The marginal weights of a model's first bits, from which Z and exact draws follow."""

    def __init__(self, model: BinaryModel, engine: Threads) -> None:
        self._model = model
        self._narrow = model.narrowest()
        self._engine = engine
        self._n_first = max(0, self._narrow.width - _KERNEL_BITS)

    @cached_property
    def _logs(self) -> Array:
        return self._all_marginals(self._n_first)

    def _all_marginals(self, n_bits: int) -> Array:
        return _log_marginals(self._narrow, np.arange(1 << n_bits), n_bits, self._engine)

    def log_partition(self) -> float:
        """Return log Z."""
        return log_total(self._logs)

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        width = self._narrow.width
        if 1 << width > min(max(_LISTED_PER_DRAW * n_rows, _ALWAYS_LISTED), _MOST_LISTED):
            return self.weighted_draws(n_rows, 0.0, rng)[0]
        return self._visible(to_bits(picks(self._all_marginals(width), n_rows, rng), width), rng)

    def weighted_draws(
        self, n_rows: int, evenness: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return draws, whose bits are each uniform with chance ``evenness``, and log-weights.

        Draws that share a prefix are extended together, by a few bits at a time.
        """
        codes: Array = np.zeros(1, int)
        counts: Array = np.array([n_rows])
        logs: Array = np.zeros(1)
        width = self._narrow.width
        done, stop = 0, self._n_first
        while done < width:
            codes = (codes[:, None] | np.arange(1 << stop - done) << done).ravel()
            marginals = self._logs
            if stop > self._n_first:
                marginals = _log_marginals(self._narrow, codes, stop, self._engine)
            conditionals = log_softmax(marginals.reshape(len(counts), -1), axis=1)
            even = 1 - (1 - evenness) ** (stop - done)
            chances = (1 - even) * np.exp(conditionals) + even / conditionals.shape[1]
            counts = rng.multinomial(counts, chances / chances.sum(axis=1, keepdims=True)).ravel()
            logs = (logs[:, None] + conditionals - np.log(chances + _TINY)).ravel()
            codes, counts, logs = (each[counts > 0] for each in (codes, counts, logs))
            done, stop = (
                stop,
                min(width, stop + max(1, (_MOST_PREFIXES // len(codes)).bit_length() - 1)),
            )
        order = rng.permutation(np.repeat(np.arange(len(codes)), counts))
        return self._visible(to_bits(codes[order], self._narrow.width), rng), logs[order]

    def _visible(self, states: Array, rng: np.random.Generator) -> Array:
        if self._narrow is self._model:
            return states
        seed, device = int(rng.integers(1 << 62)), self._engine.device

        def emit(block: Array, first: int) -> Array:
            means = self._model.visible_means(block)
            return device.put(np.random.default_rng([seed, first]).random(means.shape)) < means

        out = np.empty((len(states), self._model.width), bool)
        return self._engine.apply(emit, Rows(states), self._model.blocking, out)
