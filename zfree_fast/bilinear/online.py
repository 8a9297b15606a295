"""A log-bilinear model's start, and what it remembers so that later rows can extend it."""

from typing import NamedTuple, Self

import numpy as np

from ..kernels.layout import Array
from ..kernels.nce.bilinear import Pairs
from .model import Embeddings

_START_NORM = 0.2  # A new embedding has about this length.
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


def smoothed(counts: Array, mean_weight: float) -> Array:
    """Return the items' counts with half a row added, so that each can be drawn and scored."""
    return counts + min(1, mean_weight) / 2


def grown(
    model: Embeddings,
    seen: Experience,
    moves: tuple[Array, Array],
    sizes: tuple[int, int],
    data: tuple[Pairs, Array],
    rng: np.random.Generator,
) -> tuple[Embeddings, Experience]:
    """Return a model and its record with so many items and contexts, having counted some rows.

    ``moves`` say where the old ids of both kinds go. New ones get small random embeddings, and new
    items the logs of their frequencies as biases.
    """
    n_items, n_contexts = sizes
    pairs, weights = data
    n_columns, width = model.columns.shape
    size = n_items + n_contexts
    old = np.concatenate([moves[0], n_items + moves[1], size + np.arange(n_columns)])
    counts, squares = np.zeros(size + n_columns), np.ones((size + n_columns, 2), np.float32)
    counts[old], squares[old] = seen.counts, seen.squares
    for ids in pairs.targets, *pairs.contexts.T:
        counts += np.bincount(ids + 1, weights, len(counts) + 1)[1:]
    n_rows = seen.n_rows + len(weights)
    marginals = smoothed(counts[:n_items], counts[:n_items].sum() / n_rows)
    bias = np.log(marginals / marginals.sum())
    values = rng.random((size, width), np.float32)
    values -= 0.5
    values *= _START_NORM * (12 / width) ** 0.5
    items, contexts = np.split(values, [n_items])
    bias[moves[0]], items[moves[0]] = model.bias, model.items
    contexts[moves[1]] = model.contexts
    return Embeddings(items, bias, contexts, model.columns), Experience(n_rows, counts, squares)
