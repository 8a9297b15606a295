"""Scores of discrete rows with holes, in which the missing values are summed out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..kernels.layout import Array
from ..runtime.rows import Rows, dense, slices
from .imputation import Imputer, completions_of
from .population import completions

_CELLS = 1 << 21  # of completed rows at one time
_FOR_SCORES, _FOR_MEANS = (64, 64), (16, 16)  # chains and temperatures, for a row with many holes


class _Completions(NamedTuple):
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
    """Rows, with a CSR mask of their holes. They are exact where an `Imputer` is."""

    imputer: Imputer
    rows: Rows
    missing: Any

    def energies(self) -> Array:
        """Return each row's -log of the sum of exp(-energy) over its completions."""
        return self._each(lambda some: -logsumexp(some.log_weights, axis=1))

    def log_pseudolikelihoods(self) -> Array:
        """Return each row's sum of log p(an answer | its other answers).

        1 / p(an answer | the other answers) is the mean of 1 / p(it | the rest) over completions.
        """
        model = self.imputer.exact

        def total(some: _Completions) -> Array:
            losses = self._apply(lambda x: model.states.cell_losses(model, x), some, model.width)
            shares = softmax(some.log_weights, axis=1)[:, :, None]
            return -logsumexp(losses, axis=1, b=shares).sum(axis=1, where=~some.free)

        return self._each(total)

    def means(self, function: Callable[[Array], Array], width: int) -> Array:
        """Return the expectation of a function of complete rows, which has so many values."""

        def mean(some: _Completions) -> Array:
            shares = softmax(some.log_weights, axis=1)
            return np.einsum("ns,nsk->nk", shares, self._apply(function, some, width))

        return self._each(mean, width, effort=_FOR_MEANS)

    def drawn(self) -> Rows:
        """Return the rows with a draw in each hole."""
        values = np.array(self.rows.take(slice(None)))
        imputer = replace(self.imputer, how="sample")
        values[self.missing.nonzero()] = imputer.fill(self.rows, self.missing)
        return Rows(values)

    def _apply(self, function: Callable[[Array], Array], some: _Completions, width: int) -> Array:
        values = self.imputer.engine.each(function, some.flat, self.imputer.exact.blocking, width)
        return values.reshape(*some.log_weights.shape, width)

    def _each(
        self,
        summary: Callable[[_Completions], Array],
        *shape: int,
        effort: tuple[int, int] = _FOR_SCORES,
    ) -> Array:
        out = np.empty((len(self.rows), *shape))
        for some in self._completions(max((self.rows.width, *shape)), *effort):
            out[some.numbers] = summary(some)
        return out

    def _completions(self, width: int, n_chains: int, n_steps: int) -> Iterator[_Completions]:
        imputer, engine = self.imputer, self.imputer.engine
        for chosen, copies in imputer.groups(self.missing):
            for index in slices(len(chosen), max(1, _CELLS // ((copies or n_chains) * width))):
                block, free = self.rows.take(chosen[index]), dense(self.missing, chosen[index])
                if copies:
                    states, exists = completions_of(block, free, imputer.exact.states.sizes)
                    flat = Rows(states.reshape(-1, self.rows.width))
                    energies = engine.energies(imputer.exact, flat).reshape(exists.shape)
                    log_weights = np.where(exists, -energies, -np.inf)
                else:
                    settings = n_chains, n_steps, engine, imputer.rng
                    chains = completions(
                        imputer.quick, imputer.marginals(), *settings, (block, free)
                    )
                    states = engine.device.get(chains.states).reshape(len(block), n_chains, -1)
                    log_weights = chains.log_weights.reshape(-1, n_chains) - np.log(n_chains)
                yield _Completions(chosen[index], free, states, log_weights)
