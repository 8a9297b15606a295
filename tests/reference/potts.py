"""The Potts model, straight from its formulas."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from .chains import uniforms


@dataclass
class Potts:
    """Column i has the first ``sizes[i]`` states. Any code past them all is an absent site."""

    couplings: np.ndarray
    fields: np.ndarray
    sizes: np.ndarray

    def one_hot(self, X):
        return 1.0 * (X[..., None] == np.arange(self.fields.shape[1]))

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
        return -logs.sum(axis=(1, 2), where=self.one_hot(X) > 0)

    def mean(self, X, weights):
        """Return the weighted mean loss, and its gradient with each pair tied."""
        hot, shares = self.one_hot(X), weights / weights.sum()
        slopes = shares[:, None, None] * (softmax(self.logits(X), axis=2) - hot)
        slopes *= hot.sum(axis=2, keepdims=True)
        by_pair = np.tensordot(slopes, hot, (0, 0)).transpose(0, 2, 1, 3)
        tied = (by_pair + by_pair.transpose(1, 0, 3, 2)) * (1 - np.eye(X.shape[1]))[..., None, None]
        return shares @ self.losses(X), (tied, slopes.sum(axis=0))

    def states(self):
        return np.array(list(itertools.product(*map(range, self.sizes))))

    def log_partition(self):
        return logsumexp(self.log_p(self.states()))

    def temper(self, X, free, base, betas, key, first):
        """Return the chains and their log-weights. Each has a ``base`` shaped like the fields."""
        X, log_weights = X.copy(), np.zeros(len(X))
        for step, (old, beta) in enumerate(itertools.pairwise(betas)):
            log_weights += (beta - old) * (
                self.log_p(X) - (base * self.one_hot(X)).sum(axis=(1, 2))
            )
            self._sweep(X, free, base, beta, (key, step, first + np.arange(len(X))))
        return X, log_weights

    def exchange(self, X, base, betas, key, steps, first):
        """Return replicas by temperatures by sites after some steps, and each one's first swaps."""
        X, (count, n_temperatures, width), swaps = X.copy(), X.shape, np.zeros(len(X))
        replicas, columns = np.arange(count), np.arange(width)
        numbers = (first + replicas // 64 * 64) * n_temperatures + replicas % 64
        for step in range(*steps):
            for t, beta in enumerate(betas):
                self._sweep(X[:, t], True, base, beta, (key, step, numbers + 64 * t))
            gaps = [self.log_p(x) - base[columns, x].sum(axis=1) for x in X.transpose(1, 0, 2)]
            for cold in range(step % 2, n_temperatures - 1, 2):
                gain = (betas[cold] - betas[cold + 1]) * (gaps[cold + 1] - gaps[cold])
                taken = np.log(uniforms(key, step, [width], numbers + 64 * cold)[0]) < gain
                X[taken, cold : cold + 2] = X[taken, cold : cold + 2][:, ::-1]
                swaps += taken * (cold == 0)
        return X, swaps

    def _sweep(self, X, free, base, beta, clock):
        """Draw the free sites in place. ``base`` is one for all rows, or one for each."""
        (key, step, numbers), free = clock, np.broadcast_to(free, X.shape)
        for site, size in enumerate(self.sizes):
            logits = (1 - beta) * base[..., site, :size] + beta * self.logits(X)[:, site, :size]
            draws = uniforms(key, step, [site], numbers)[0]
            drawn = (softmax(logits, axis=1).cumsum(axis=1) < draws[:, None]).sum(axis=1)
            X[:, site] = np.where(free[:, site], drawn, X[:, site])

    def likelihood_fit(self, X, l2, l2_fields):
        """Return the model of these sizes with the greatest penalised likelihood."""
        hot, present = self.one_hot(self.states()), self.present().ravel()
        owners = np.arange(len(self.sizes)).repeat(self.fields.shape[1])
        pairs = np.nonzero((owners[:, None] < owners) & present[:, None] & present)

        def features(hot):
            flat = hot.reshape(len(hot), -1)
            return np.hstack([flat[:, pairs[0]] * flat[:, pairs[1]], flat])

        every, totals = features(hot), features(self.one_hot(X)).sum(axis=0)
        ridges = np.r_[np.full(len(pairs[0]), l2), np.full(len(present), l2_fields)]

        def loss(x):
            value = len(X) * logsumexp(every @ x) - totals @ x + ridges @ x**2 / 2
            return value, len(X) * softmax(every @ x) @ every - totals + ridges * x

        best = minimize(loss, 0 * ridges, jac=True, method="L-BFGS-B", tol=1e-13).x
        upper = np.zeros((len(present),) * 2)
        upper[pairs] = best[: len(pairs[0])]
        couplings = (upper + upper.T).reshape(2 * self.fields.shape).transpose(0, 2, 1, 3)
        return Potts(couplings, best[len(pairs[0]) :].reshape(self.fields.shape), self.sizes)


def pair_sums(features, weights, size):
    hot = np.zeros((len(features), size))
    np.put_along_axis(hot, features, 1, axis=1)
    return hot.T @ (weights[:, None] * hot)


def move_pairs(sums, couplings, mean, apart, move):
    """Return the new couplings, their mean, and the sum of the centred gradient's squares."""
    slopes, means, gains, left, right, l2, rate, share = move
    centred = sums + l2 * couplings - np.outer(slopes, means) - np.outer(means, slopes)
    new = apart * (couplings - rate * (np.outer(gains, gains) * centred - left.T @ right))
    return new, (1 - share) * mean + share * new, (centred**2).sum()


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
