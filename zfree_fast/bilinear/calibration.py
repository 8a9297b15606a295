"""Keeping the items of a batch from taking over the rows that came before it.

A pass sees only its own rows. Nothing in them says that the earlier contexts did not choose these
items, so a new or rare item comes to suit everyone. At the optimum, though, an item's probabilities
over all the rows add up to its count. So the earlier contexts are sampled from their counts, and an
item whose sum has passed its count has its bias lowered.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array, read_only
from ..runtime.threads import Threads
from .model import Embeddings
from .predictions import Scorer

SAMPLE_SIZE = 256  # So many contexts stand for the earlier rows, and at most so many for a batch.
_MOST_ROUNDS = 8
TOLERANCE = 0.1  # The rounds end when no bias falls by more than this.


class Sample(NamedTuple):
    """Some queries, and the weight of the rows that each stands for."""

    queries: Array
    weights: Array


def as_rows(entries: Array, owners: Array, groups: Array, rng: np.random.Generator) -> Array:
    """Deal some context ids at random to their groups' columns. The other cells are padding."""
    rows = np.empty((SAMPLE_SIZE, len(groups)), np.int32)
    for group in np.unique(groups):
        columns, own = groups == group, entries[owners[entries] == group]
        n_cells = SAMPLE_SIZE * int(columns.sum())
        cells = rng.permutation(np.append(own, np.full(max(n_cells - len(own), 0), -1)))
        rows[:, columns] = cells[:n_cells].reshape(SAMPLE_SIZE, -1)
    return rows


def _log_sums(table: Array, offsets: Array, queries: Array, engine: Threads) -> Array:
    """Return each query's log-sum-exp of its scores, which is any score less its log p."""
    table, offsets = read_only(table, np.float32), read_only(offsets, np.float32)
    scorer = Scorer(table, offsets, queries.__getitem__, len(queries), engine)
    scores = (queries * table[0]).sum(axis=1) + offsets[0]
    return scores - scorer.log_p(np.zeros(len(queries), np.int32))


class Calibration(NamedTuple):
    """The expected counts of the ``chosen`` items, in a table that may be a sample of the items."""

    chosen: Array
    log_multiples: Array  # Each of the table's items stands for exp of this many in a normaliser.
    engine: Threads

    def log_expected(self, model: Embeddings, sample: Sample) -> Array:
        """Return the log of each chosen item's weighted sum of probabilities."""
        log_z = _log_sums(model.items, model.bias + self.log_multiples, sample.queries, self.engine)
        offsets, chosen = np.log(sample.weights) - log_z, model.items[self.chosen]
        return model.bias[self.chosen] + _log_sums(sample.queries, offsets, chosen, self.engine)

    def lower_biases(self, model: Embeddings, sample: Sample, allowed: Array) -> None:
        """Lower biases in place, until no chosen item is expected more often than is allowed."""
        for _ in range(_MOST_ROUNDS):
            excess = np.maximum(self.log_expected(model, sample) - np.log(allowed), 0)
            model.bias[self.chosen] -= excess
            if excess.max() < TOLERANCE:
                return
