"""A log-bilinear model's start, and what it remembers so that later rows can extend it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.layout import Array
from ..kernels.nce.bilinear import Pairs
from .model import Embeddings

_START_NORM = 0.2  # A new embedding has about this length.
_DIRECTIONS = 8  # An embedding's gradients are taken to spread over about so many directions.
_ASSUMED_COUNT = 20  # A model with no record is taken to have seen each id so many times.


class Experience(NamedTuple):
    """What a model has seen. The vectors follow its table: items, contexts, and then columns."""

    n_rows: int
    counts: Array  # This is the weight of the rows that had each id.
    squares: Array  # Adagrad sums the squared gradients of each embedding, and of its bias.

    @classmethod
    def none(cls, n_columns: int) -> Self:
        """Return the experience of a model with no ids yet."""
        return cls(0, np.zeros(n_columns), np.ones((n_columns, 2), np.float32))

    @classmethod
    def assumed(cls, model: Embeddings) -> Self:
        """Return a moderate experience, with the items as frequent as their biases say."""
        marginals = np.exp(model.bias - model.bias.max())
        others = len(model.contexts) + len(model.columns)
        counts = _ASSUMED_COUNT * np.append(marginals / marginals.mean(), np.ones(others))
        squares = np.repeat(1 + counts[:, None], 2, axis=1).astype(np.float32)
        return cls(_ASSUMED_COUNT * len(marginals), counts, squares)

    def extended(self, sources: Array) -> Self:
        """Return the experience of a longer table, in which the new rows have none."""
        counts = _moved(self.counts, sources, np.float64)
        squares = _moved(self.squares, sources, np.float32)
        new = np.flatnonzero(sources < 0)
        counts[new], squares[new] = 0, 1
        return self._replace(counts=counts, squares=squares)


def smoothing(mean_weight: float) -> float:
    """Return the half of a row that each item's count gains, so that it can be drawn and scored."""
    return min(1, mean_weight) / 2


def loosened(squares: Array, n_columns: int) -> Array:
    """Return a fit's settled squares, changed in place to those with which a stream goes on.

    A settled step is 1 / G, where G adds up an embedding's squared gradients in all directions. A
    Newton step is the inverse of one direction's share of that, but none should pass Adagrad's own.
    """
    settled = squares[:-n_columns, 0]
    settled[:] = np.maximum(np.sqrt(settled), settled / _DIRECTIONS**2)
    return squares


def count_ids(counts: Array, pairs: Pairs, weights: Array) -> Array:
    """Return the counts of a table's rows, with those of some pairs added."""
    for ids in pairs.targets, *pairs.contexts.T:
        counts = counts + np.bincount(ids + 1, weights, len(counts) + 1)[1:]
    return counts


def _moved(table: Array, sources: Array, dtype: DTypeLike) -> Array:
    """Return a longer table, given each row's old place. A new one has -1, and is left to fill."""
    if not len(table):
        return np.empty((len(sources), *table.shape[1:]), dtype)
    return np.asarray(table, dtype).take(sources, axis=0)


def with_new_embeddings(table: Array, sources: Array, rng: np.random.Generator) -> Array:
    """Return a longer table of embeddings, in which the new ones are small and random."""
    longer, width = _moved(table, sources, np.float32), table.shape[1]
    values = rng.random((len(longer) - len(table), width), np.float32)
    values -= 0.5
    values *= _START_NORM * (12 / width) ** 0.5
    longer[sources < 0] = values
    return longer


def with_new_biases(bias: Array, sources: Array, counts: Array, n_rows: int) -> Array:
    """Return longer biases, in which the new items' are the logs of their frequencies."""
    longer, is_new = _moved(bias, sources, np.float32), sources < 0
    marginals = counts + smoothing(counts.sum() / n_rows)
    longer[is_new] = np.log(marginals[is_new] / marginals.sum())
    return longer
