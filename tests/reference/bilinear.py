"""Alias draws, and a log-bilinear model with its Adagrad step, on dense arrays."""

import numpy as np
from scipy.special import log_softmax

from . import nce
from .chains import WORD, philox


def alias_draws(table, key, step, stream, count):
    bits, draws = len(table).bit_length() - 1, []
    for position in range(count):
        counter = position // 32 * 16 + position % 16
        words = philox(key, counter, stream, step & WORD, step >> 32)
        high, low = words[2:] if position & 16 else words[:2]
        unit, column = divmod(high << 32 | low, len(table))
        threshold, alias = divmod(int(table[column]), len(table))
        draws.append(column if unit >> 2 < threshold else alias)
    assert len(table) == 1 << bits
    return np.array(draws)


def embedded(contexts, ids):
    """Return rows by columns by width, with zeros for padding."""
    return np.vstack([contexts, np.zeros(contexts.shape[1])])[ids]


def log_p(items, bias, contexts, columns, ids):
    return log_softmax((embedded(contexts, ids) * columns).sum(axis=1) @ items.T + bias, axis=1)


def sums(parameters, contrast, ids, targets, weights, negatives, log_q):
    """Return the weighted sum of losses, its gradients, and how many entries each embedding has."""
    (items, bias, contexts, columns), total = parameters, weights.sum()
    cells = embedded(contexts, ids)
    arrays = (cells * columns).sum(axis=1), items, bias, targets, negatives, log_q, weights
    loss, gradients = nce.on_table(contrast.ranking, *arrays, contrast.mask_hits)
    by_query, by_item, by_bias = (total * each for each in gradients)
    by_context = np.zeros((len(contexts) + 1, contexts.shape[1]))
    np.add.at(by_context, ids, by_query[:, None] * columns)
    by_column = (by_query[:, None] * cells).sum(axis=0)
    entries = (
        np.bincount([*targets, *negatives.ravel()], minlength=len(items)),
        np.bincount(ids[ids >= 0], minlength=len(contexts)),
    )
    return total * loss, by_item, by_bias, by_context[:-1], by_column, *entries


def adagrad(parameter, squares, gradient, rate):
    """Step in place, with one sum of squares for each row."""
    squares += (gradient**2).reshape(len(gradient), gradient[:1].size).sum(axis=1)
    parameter -= rate * (gradient.T / np.sqrt(squares)).T
