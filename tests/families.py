"""Families of sequences, real and made up, for tests and benchmarks."""

import numpy as np

from .datasets import _path

PROTEIN = "-ACDEFGHIKLMNPQRSTVWY"
PLMC_OBJECTIVE = 89_200.2  # of 1atzA.fas, after 100 iterations of plmc -le 14.8 -lh 0.01 in float64


def path(name, folder="alignments"):
    return _path(name, folder)


def spelled(codes):
    return ["".join(row) for row in np.array(list(PROTEIN))[codes]]


def planted(rng, n_sequences, n_columns):
    """Return sequences in subfamilies, and a matrix of the pairs that were made to covary."""
    profiles = rng.dirichlet(np.full(21, 0.25), n_columns)

    def draw(count):
        return np.column_stack([rng.choice(21, count, p=profile) for profile in profiles])

    founders, codes = draw(max(1, n_sequences // 10)), draw(n_sequences)
    inherited = rng.random(codes.shape) < rng.random((n_sequences, 1))
    codes = np.where(inherited, rng.choice(founders, n_sequences), codes)
    contacts = np.zeros((n_columns, n_columns), bool)
    for i in range(0, n_columns // 2, 2):
        j = i + n_columns // 2
        partners = rng.permutation(21)[codes[:, i]]
        codes[:, j] = np.where(rng.random(n_sequences) < 0.7, partners, codes[:, j])
        contacts[i, j] = contacts[j, i] = True
    return spelled(codes), contacts


def top_pairs(scores, count, separation=6):
    pairs = np.column_stack(np.triu_indices(len(scores), separation))
    return pairs[np.argsort(-scores[*pairs.T])[:count]]


def agreement(model, X, draws):
    """Return the Pearson correlation and the slope of the draws' connected frequencies."""
    data, own = model.connected_frequencies(X), model.connected_frequencies(draws, reweight=False)
    (variance, covariance), (_, own_variance) = np.cov(data, own)
    return covariance / np.sqrt(variance * own_variance), covariance / variance
