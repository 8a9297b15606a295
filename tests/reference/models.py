"""Unnormalised log-probabilities, and everything that follows from them by brute force."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax


def softplus(x):
    return np.logaddexp(0, x)


@dataclass
class Ising:
    couplings: np.ndarray
    fields: np.ndarray

    def log_p(self, X):
        return X @ self.fields + ((X @ np.triu(self.couplings, 1)) * X).sum(axis=1)

    def log_p_gradient(self, X, weights):
        pairs = (weights[:, None] * X).T @ X
        return pairs - np.diag(np.diag(pairs)), weights @ X


@dataclass
class RBM:
    components: np.ndarray
    visible: np.ndarray
    hidden: np.ndarray

    def hidden_means(self, X):
        return expit(X @ self.components.T + self.hidden)

    def log_p(self, X):
        return X @ self.visible + softplus(X @ self.components.T + self.hidden).sum(axis=1)

    def log_p_gradient(self, X, weights):
        means = weights[:, None] * self.hidden_means(X)
        return means.T @ X, weights @ X, means.sum(axis=0)

    def log_partition(self):
        """Sum over the hidden layer, in blocks."""
        swapped, size = RBM(self.components.T, self.hidden, self.visible), len(self.hidden)
        starts, bits = range(0, 2**size, 2**14), np.arange(size)
        codes = (np.arange(start, min(start + 2**14, 2**size))[:, None] for start in starts)
        return logsumexp([logsumexp(swapped.log_p(code >> bits & 1)) for code in codes])


LINKS = {
    "pseudolikelihood": (softplus, expit),
    "ratio_matching": (lambda d: expit(d) ** 2, lambda d: 2 * expit(d) ** 2 * expit(-d)),
}


def flips(X):
    for column in range(X.shape[1]):
        flipped = X.copy()
        flipped[:, column] = 1 - X[:, column]
        yield flipped


def flip_losses(model, method, X):
    X = np.asarray(X, float)
    return sum(LINKS[method][0](model.log_p(flipped) - model.log_p(X)) for flipped in flips(X))


def flip_mean(model, method, X, weights=None):
    """Return the weighted mean loss, and its gradients by the chain rule."""
    X = np.asarray(X, float)
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    gradients = model.log_p_gradient(X, 0 * shares)
    for flipped in flips(X):
        slopes = shares * LINKS[method][1](model.log_p(flipped) - model.log_p(X))
        after, before = model.log_p_gradient(flipped, slopes), model.log_p_gradient(X, slopes)
        gradients = [g + (a - b) for g, a, b in zip(gradients, after, before, strict=True)]
    return shares @ flip_losses(model, method, X), gradients


def completions(X, block):
    """Return every row with each state of a block written into it, as states by rows by columns."""
    filled = np.repeat(np.asarray(X, float)[None], 2 ** len(block), axis=0)
    filled[:, :, block] = all_states(len(block))[:, None]
    return filled


def block_sums(model, blocks, X, weights):
    """Return each row's generalised pseudolikelihood loss, and the weighted sum's gradients."""
    X, losses = np.asarray(X, float), 0
    gradients = model.log_p_gradient(X, -len(blocks) * weights)
    for block in blocks:
        filled = completions(X, block).reshape(-1, X.shape[1])
        log_p = model.log_p(filled).reshape(-1, len(X))
        losses = losses + logsumexp(log_p, axis=0) - model.log_p(X)
        expected = model.log_p_gradient(filled, (weights * softmax(log_p, axis=0)).ravel())
        gradients = [a + b for a, b in zip(gradients, expected, strict=True)]
    return losses, gradients


def log_partition(model, width):
    return logsumexp(model.log_p(all_states(width)))


def all_states(width):
    return np.array(list(itertools.product((0.0, 1.0), repeat=width)))


def probabilities(model, width):
    """Return the distribution over `all_states`."""
    log_p = model.log_p(all_states(width))
    return np.exp(log_p - logsumexp(log_p))


def frequencies(X):
    width = X.shape[1]
    codes = np.asarray(X, int) @ 2 ** np.arange(width)[::-1]
    return np.bincount(codes, minlength=2**width) / len(X)
