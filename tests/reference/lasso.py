"""Node-wise lasso paths and EBIC, from their definitions."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits


def loss(X, y, shares, slopes, intercept):
    """Return a logistic regression's mean loss, and its derivatives by slopes and intercept."""
    logits = X @ slopes + intercept
    residuals = shares * (expit(logits) - y)
    return shares @ (np.logaddexp(0, logits) - y * logits), residuals @ X, residuals.sum()


def standardised(X, shares):
    centred = X - shares @ X
    scales = np.sqrt(shares @ centred**2)
    return centred / scales, scales


def violation(gradient, slopes, penalties):
    """Return how far each slope is from the lasso's optimality conditions."""
    held = np.maximum(np.abs(gradient) - penalties, 0)
    return np.where(slopes == 0, held, np.abs(gradient + penalties * np.sign(slopes)))


def path(X, y, weights):
    """Yield each point's penalty, slopes and loss. A slope is split into two bounded halves."""
    n, p, shares = weights.sum(), X.shape[1], weights / weights.sum()
    (Z, scales), marginal = standardised(X, shares), shares @ y
    point = np.append(np.zeros(2 * p), np.log(marginal / (1 - marginal)))
    null, gradient, _ = loss(Z, y, shares, np.zeros(p), point[-1])
    last, bounds = null, [(0, None)] * 2 * p + [(None, None)]

    def objective(point, penalty):
        value, by_slope, by_intercept = loss(Z, y, shares, point[:p] - point[p:-1], point[-1])
        gradient = np.concatenate([penalty + by_slope, penalty - by_slope, [by_intercept]])
        return value + penalty * point[:-1].sum(), gradient

    for k, penalty in enumerate(
        abs(gradient).max() * np.geomspace(1, 1e-2 if n < p else 1e-4, 100)
    ):
        options = {"ftol": 0, "gtol": 1e-9}
        point = minimize(objective, point, penalty, jac=True, bounds=bounds, options=options).x
        slopes = point[:p] - point[p:-1]
        now = loss(Z, y, shares, slopes, point[-1])[0]
        yield penalty, slopes / scales, now
        if k >= 4 and (last - now < 1e-5 * null or now < 1e-3 * null):
            return
        last = now


@threadpool_limits.wrap(1)  # on a busy machine, BLAS threads make L-BFGS-B many times slower
def chosen(X, y, weights, gamma):
    """Return the penalty and slopes of the point with the least EBIC."""
    n, p = weights.sum(), X.shape[1]
    price = np.log(n) + 2 * gamma * np.log(p)
    return min(path(X, y, weights), key=lambda at: 2 * n * at[2] + price * (at[1] != 0).sum())[:2]
