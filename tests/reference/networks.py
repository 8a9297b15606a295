"""The graphical lasso, lasso regressions of any family, and EM, from their definitions."""

import itertools

import numpy as np
from scipy.special import expit, logsumexp, softmax

from .lasso import violation


def graphical_violation(correlation, precision, bounds):
    """Return how far a precision is from the graphical lasso's optimality conditions."""
    gradient, apart = correlation - np.linalg.inv(precision), ~np.eye(len(precision), dtype=bool)
    return violation(gradient, precision * apart, apart * np.minimum(bounds, 1e9)).max()


def regression_violation(Z, targets, shares, family, slopes, bounds):
    """Return the same for slopes on rows of predictors, at their best intercepts."""
    links = {"linear": lambda x: x, "poisson": np.exp, "logistic": expit}
    mean = links[family] if len(targets) == 1 else lambda x: softmax(x, axis=0)
    intercepts = np.zeros((len(targets), 1))
    for _ in range(5000):
        means = mean(slopes @ Z + intercepts)
        curvature = {"linear": 1, "poisson": means @ shares, "logistic": 0.5}[family]
        intercepts -= (step := ((means - targets) @ shares / curvature)[:, None])
        if abs(step).max() < 1e-12:
            break
    return violation((means - targets) * shares @ Z.T, slopes, np.minimum(bounds, 1e9)).max()


def gaussian_em(X, n_steps=300):
    """Return the mean and the covariance of greatest likelihood, a row at a time."""
    mean, covariance = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(n_steps):
        rows, spread = X.copy(), np.zeros_like(covariance)
        for row, lost in zip(rows, np.isnan(X), strict=True):
            across = covariance[np.ix_(~lost, lost)]
            slopes = np.linalg.solve(covariance[np.ix_(~lost, ~lost)], across)
            row[lost] = mean[lost] + (row[~lost] - mean[~lost]) @ slopes
            spread[np.ix_(lost, lost)] += covariance[np.ix_(lost, lost)] - across.T @ slopes
        mean, covariance = rows.mean(axis=0), np.cov(rows.T, bias=True) + spread / len(X)
    return mean, covariance


class Spins:
    """Every state of some bits, and an Ising model's statistics: the pairs' and then the bits'."""

    def __init__(self, width):
        self.states = np.array(list(itertools.product([0.0, 1.0], repeat=width)))
        self.pairs = np.triu_indices(width, 1)
        products = self.states[:, self.pairs[0]] * self.states[:, self.pairs[1]]
        self.statistics = np.hstack([products, self.states])

    def log_p(self, parameters):
        return self.statistics @ parameters - logsumexp(self.statistics @ parameters)

    def truth(self, rng):
        """Return the parameters of a sparse network whose bits are on about half of the time."""
        count, width = len(self.pairs[0]), self.states.shape[1]
        couplings = (rng.random(count) < 0.3) * rng.uniform(0.5, 1.5, count)
        couplings *= rng.choice([-1, 1, 1], count)
        pulls = sum(np.bincount(ends, couplings, width) for ends in self.pairs)
        return np.append(couplings, rng.normal(-pulls / 2, 0.4))

    def draw(self, parameters, n_rows, rng):
        return rng.choice(self.states, n_rows, p=np.exp(self.log_p(parameters)))

    def em(self, X, l2):
        """Return the parameters of greatest penalised likelihood for rows with missing values."""
        agrees = (np.isnan(X[:, None]) | (X[:, None] == self.states)).all(axis=2)
        point = np.zeros(self.statistics.shape[1])
        ridges = l2 * (np.arange(len(point)) < len(self.pairs[0]))
        for _ in range(40):
            chances = np.exp(self.log_p(point))
            counts = chances * (1 / (agrees @ chances) @ agrees)
            gradient = (counts - len(X) * chances) @ self.statistics - ridges * point
            hessian = len(X) * np.cov(self.statistics.T, aweights=chances, bias=True)
            step = np.linalg.solve(hessian + np.diag(ridges), gradient)
            point += step / max(1, abs(step).max())
        return point
