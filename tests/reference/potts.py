"""The Potts model, straight from its formulas."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from .chains import uniforms


@dataclass
class Potts:
    """Column i has the first ``sizes[i]`` states."""

    couplings: np.ndarray
    fields: np.ndarray
    sizes: np.ndarray

    def one_hot(self, X):
        return np.eye(self.fields.shape[1])[X]

    def present(self):
        return np.arange(self.fields.shape[1]) < self.sizes[:, None]

    def log_p(self, X):
        hot = self.one_hot(X)
        return (hot * (self.fields + self._pulls(hot) / 2)).sum(axis=(1, 2))

    def _pulls(self, hot):
        return np.tensordot(hot, self.couplings, ((1, 2), (1, 3)))

    def logits(self, X):
        return np.where(self.present(), self.fields + self._pulls(self.one_hot(X)), -np.inf)

    def losses(self, X):
        logs = log_softmax(self.logits(X), axis=2)
        return -np.take_along_axis(logs, X[:, :, None], axis=2).sum(axis=(1, 2))

    def mean(self, X, weights):
        """Return the weighted mean loss, and its gradient with each pair tied."""
        hot, shares = self.one_hot(X), weights / weights.sum()
        slopes = shares[:, None, None] * (softmax(self.logits(X), axis=2) - hot)
        by_pair = np.tensordot(slopes, hot, (0, 0)).transpose(0, 2, 1, 3)
        tied = (by_pair + by_pair.transpose(1, 0, 3, 2)) * (1 - np.eye(X.shape[1]))[..., None, None]
        return shares @ self.losses(X), (tied, slopes.sum(axis=0))

    def states(self):
        return np.array(list(itertools.product(*map(range, self.sizes))))

    def log_partition(self):
        return logsumexp(self.log_p(self.states()))

    def temper(self, X, free, base, betas, key, first):
        """Return the chains and their log-weights. ``base`` has the shape of the fields."""
        X, log_weights, columns = X.copy(), np.zeros(len(X)), np.arange(X.shape[1])
        for step, (old, beta) in enumerate(itertools.pairwise(betas)):
            log_weights += (beta - old) * (self.log_p(X) - base[columns, X].sum(axis=1))
            for site, size in enumerate(self.sizes):
                logits = (1 - beta) * base[site, :size] + beta * self.logits(X)[:, site, :size]
                draws = uniforms(key, step, [site], first + np.arange(len(X)))[0]
                drawn = (softmax(logits, axis=1).cumsum(axis=1) < draws[:, None]).sum(axis=1)
                X[:, site] = np.where(free[:, site], drawn, X[:, site])
        return X, log_weights


def random_potts(rng, sizes, scale, dtype=np.float64):
    sizes = np.array(sizes)
    present = np.arange(sizes.max()) < sizes[:, None]
    fields = rng.normal(0, scale, present.shape).astype(dtype) * present
    upper = rng.normal(0, scale, (len(sizes), *present.shape, sizes.max())).astype(dtype)
    upper *= present[:, None, :, None] & present[None, :, None, :]
    upper *= np.triu(np.ones((len(sizes),) * 2), 1)[..., None, None]
    return Potts(np.float64(upper + upper.transpose(1, 0, 3, 2)), np.float64(fields), sizes)


def identity_weights(X, identity):
    return np.array([1 / np.sum((row == X).mean(axis=1) >= identity - 1e-12) for row in X])


def contact_scores(model, gap=None):
    norms = np.zeros((len(model.sizes),) * 2)
    for i, j in itertools.permutations(range(len(norms)), 2):
        block = model.couplings[i, j, : model.sizes[i], : model.sizes[j]]
        block = block - block.mean(axis=0) - block.mean(axis=1, keepdims=True) + block.mean()
        if gap is not None:
            block = np.delete(np.delete(block, gap, axis=0), gap, axis=1)
        norms[i, j] = np.linalg.norm(block)
    means = norms.sum(axis=1) / (len(norms) - 1)
    return (norms - np.outer(means, means) / means.mean()) * (1 - np.eye(len(norms)))
