"""The NCE losses, straight from their formulas."""

import numpy as np
from scipy.special import expit, log_softmax


def from_scores(ranking, scores, weights):
    """Return the mean loss and its gradient. Column 0 of the corrected scores is the positive."""
    is_positive = np.arange(scores.shape[1]) == 0
    if ranking:
        log_p = log_softmax(scores, axis=1)
        losses, slopes = -log_p[:, 0], np.exp(log_p) - is_positive
    else:
        log_ratios = scores - np.log(scores.shape[1] - 1)
        losses = np.logaddexp(0, np.where(is_positive, -log_ratios, log_ratios)).sum(axis=1)
        slopes = expit(log_ratios) - is_positive
    shares = weights / weights.sum()
    return shares @ losses, shares[:, None] * slopes


def on_table(ranking, queries, items, bias, positives, negatives, log_q, weights, mask_hits=False):
    negatives = np.broadcast_to(negatives, (len(queries), negatives.shape[-1]))
    ids = np.column_stack([positives, negatives])
    scores = np.einsum("nd,nkd->nk", queries, items[ids]) + bias[ids] - log_q[ids]
    if mask_hits:
        scores[:, 1:][negatives == positives[:, None]] = -np.inf
    loss, slopes = from_scores(ranking, scores, weights)
    by_item, by_bias = np.zeros_like(items), np.zeros_like(bias)
    np.add.at(by_item, ids, slopes[:, :, None] * queries[:, None, :])
    np.add.at(by_bias, ids, slopes)
    return loss, (np.einsum("nk,nkd->nd", slopes, items[ids]), by_item, by_bias)
