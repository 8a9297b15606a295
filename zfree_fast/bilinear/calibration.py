"""Keeping the items of a batch from taking over the rows that came before it.

A pass sees only its own rows. Nothing in them says that the earlier contexts did not choose these
items, so a new or rare item comes to suit everyone. At the optimum, though, an item's probabilities
over all the rows add up to its count. So the earlier contexts are sampled from their counts, and an
item whose sum has passed its count takes a step down that sum's gradient.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..kernels.device import CPU
from ..kernels.layout import Array, empty, read_only
from ..kernels.maths.products import dense_affine
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .model import Embeddings
from .predictions import Scorer

SAMPLE_SIZE = 256  # So many contexts stand for the earlier rows, and at most so many for a batch.
_MOST_ROUNDS = 8
TOLERANCE = 0.1  # The rounds end when no item's excess is more than this, as a log.
_BLOCK = 2048  # The scores of so many items are held at once.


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


def _affine(left: Array, right: Array, bias: Array) -> Array:
    """Return ``left @ right + bias`` in float32, without BLAS and so whatever its threads."""
    out = empty(len(left), len(bias), np.float32)
    padded = CPU.pad(right, np.float32), CPU.pad(bias, np.float32)
    dense_affine(read_only(left, np.float32), *padded, out, len(bias))
    return out[:, : len(bias)]


class Calibration(NamedTuple):
    """The expected counts of the ``chosen`` items, in a table that may be a sample of the items."""

    chosen: Array
    log_multiples: Array  # Each of the table's items stands for exp of this many in a normaliser.
    engine: Threads

    def offsets(self, model: Embeddings, sample: Sample) -> Array:
        """Return what to add to a query's scores, for the logs of its weighted probabilities."""
        log_z = _log_sums(model.items, model.bias + self.log_multiples, sample.queries, self.engine)
        return np.log(sample.weights) - log_z

    def log_expected(self, model: Embeddings, sample: Sample, offsets: Array) -> Array:
        """Return the log of each chosen item's weighted sum of probabilities."""
        chosen = model.items[self.chosen]
        return model.bias[self.chosen] + _log_sums(sample.queries, offsets, chosen, self.engine)

    def lower(self, model: Embeddings, sample: Sample, allowed: Array, movable: Array) -> float:
        """Change the chosen items in place, until none is expected more often than is allowed.

        Only the ``movable`` ones' embeddings change. Return the log of the greatest excess.
        """
        greatest = 0.0
        for _ in range(_MOST_ROUNDS):
            offsets = self.offsets(model, sample)
            excess = np.maximum(self.log_expected(model, sample, offsets) - np.log(allowed), 0)
            greatest = max(greatest, excess.max())
            is_far = excess > TOLERANCE
            far = np.flatnonzero(is_far & movable)
            # With its bias alone lowered, an item would keep a lean towards the commonest tastes.
            for part in slices(len(far), _BLOCK):
                items = self.chosen[own := far[part]]
                scores = _affine(model.items[items], sample.queries.T, offsets)
                means = _affine(
                    softmax(scores, axis=1), sample.queries, np.zeros(model.items.shape[1])
                )
                excess[own] /= 1 + np.einsum("im,im->i", means, means)
                model.items[items] -= excess[own, None] * means
            model.bias[self.chosen] -= excess
            if not is_far.any():
                break
        return greatest
