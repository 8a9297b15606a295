"""Scores of incomplete discrete rows, in which the missing values are summed out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ...energy.protocols import Completing
from ...energy.states import Bits
from ...inputs.missing import places_of
from ...kernels.layout import Array
from ...runtime.rows import Rows
from .imputation import Batch, Imputer

_BLOCK_CELLS = 1 << 21  # Completed rows hold up to this many cells at a time.


class _Effort(NamedTuple):
    """How to anneal a row that has too many completions to enumerate."""

    n_chains: int
    n_steps: int
    n_draws: int = 1  # Each chain gives so many completions, a sweep apart.


_FOR_SCORES = _Effort(n_chains=64, n_steps=64)
_FOR_MEANS = _Effort(n_chains=16, n_steps=16, n_draws=6)


class _Weighted(NamedTuple):
    """Some rows' completions. The sum of a row's weights is its unnormalised probability."""

    numbers: Array
    free: Array
    states: Array  # rows by completions by columns
    log_weights: Array

    @property
    def flat(self) -> Rows:
        return Rows(self.states.reshape(-1, self.states.shape[2]))


@dataclass
class IncompleteScores:
    """Scores of rows with a mask of missing values, which are exact where few are missing."""

    imputer: Imputer
    rows: Rows
    missing: Any

    def energies(self) -> Array:
        """Return each row's -log of the sum of exp(-energy) over its completions."""
        return self._each(lambda some: -logsumexp(some.log_weights, axis=1))

    def log_pseudolikelihoods(self) -> Array:
        """Return each row's sum of log p(an observed value | its other observed values).

        The reciprocal of each probability is the mean of 1 / p(value | the rest) over completions.
        """
        model = self.imputer.exact

        def total(some: _Weighted) -> Array:
            logs = log_softmax(some.log_weights, axis=1)
            if isinstance(model, Completing):
                losses = model.observed_losses(some.states, some.free, logs)
            else:
                cells = partial(cast(Bits, model.states).cell_losses, model)
                losses = logsumexp(self._apply(cells, some, model.width) + logs[:, :, None], axis=1)
            return -losses.sum(axis=1, where=~some.free)

        return self._each(total)

    def means(self, function: Callable[[Array], Array], width: int) -> Array:
        """Return the expectation of a function of complete rows, which has ``width`` values."""

        def mean(some: _Weighted) -> Array:
            shares = softmax(some.log_weights, axis=1)
            return np.einsum("ns,nsk->nk", shares, self._apply(function, some, width))

        return self._each(mean, width, effort=_FOR_MEANS)

    def drawn(self) -> Rows:
        """Return the rows with a draw in place of each missing value."""
        values = np.array(self.rows.take(slice(None)))
        imputer = replace(self.imputer, how="sample")
        values[places_of(self.missing)] = imputer.fill(self.rows, self.missing)
        return Rows(values)

    def _apply(self, function: Callable[[Array], Array], some: _Weighted, width: int) -> Array:
        values = self.imputer.engine.each(function, some.flat, self.imputer.exact.blocking, width)
        return values.reshape(*some.log_weights.shape, width)

    def _each(
        self,
        summary: Callable[[_Weighted], Array],
        *shape: int,
        effort: _Effort = _FOR_SCORES,
    ) -> Array:
        out = np.empty((len(self.rows), *shape))
        with self.imputer.engine.stage("rows", len(out), "row") as advance:
            for some in self._completions(max((self.rows.width, *shape)), effort):
                out[some.numbers] = summary(some)
                advance(len(some.numbers))
        return out

    def _completions(self, width: int, effort: _Effort) -> Iterator[_Weighted]:
        imputer, most = self.imputer, _BLOCK_CELLS // (width * effort.n_draws)
        for batch in imputer.batches(self.rows, self.missing, effort.n_chains, most, are_all=True):
            if batch.is_exact:
                states, energies = imputer.enumerated(batch.rows, batch.free)
                yield _Weighted(batch.numbers, batch.free, states, -energies)
            else:
                yield _Weighted(batch.numbers, batch.free, *self._annealed(batch, effort))

    def _annealed(self, batch: Batch, effort: _Effort) -> tuple[Array, Array]:
        """Return some rows' completions by chains, and their log-weights."""
        imputer = self.imputer
        rows = imputer.completions(batch, effort.n_chains)
        chains = rows.annealed(imputer.marginals(), effort.n_steps, imputer.rng)
        draws = [rows.by_row(chains.states).copy()]
        for _ in range(effort.n_draws - 1):
            chains.run(np.ones(1))
            draws.append(rows.by_row(chains.states).copy())
        log_weights = np.tile(rows.log_weights(chains), effort.n_draws)
        states = rows.filled(np.concatenate(draws, axis=1))
        return states, log_weights - np.log(log_weights.shape[1])
