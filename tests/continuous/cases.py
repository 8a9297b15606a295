"""Methods and data that the tests of continuous models share."""

import numpy as np

from zfree_fast import ExponentialFamily

DENOISING = "denoising_score_matching"
METHODS = "score_matching", DENOISING, "nce"
SOURCES = {
    "uniform": lambda rng, n: rng.uniform(-1, 1, n),
    "laplace": lambda rng, n: rng.laplace(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
}


def plane(X, reach=14, size=501):
    """Return a grid around some rows, and the area of a cell."""
    steps = np.linspace(-reach, reach, size)
    sides = X.mean(axis=0) + steps[:, None] * X.std(axis=0)
    grid = np.stack(np.meshgrid(*sides.T), axis=-1).reshape(-1, 2)
    return grid, np.prod(sides[1] - sides[0])


def statistics(X):
    return np.column_stack([X, X**2, X.prod(axis=1)])


def jacobian(X):
    unit = np.broadcast_to(np.eye(2), (len(X), 2, 2))
    return np.concatenate([unit, 2 * unit * X[:, None], X[:, None, ::-1]], axis=1)


def laplacian(X):
    return np.tile([0, 0, 2, 2, 0], (len(X), 1))


def quadratic(**arguments):
    settings = {"jacobian": jacobian, "laplacian": laplacian, "random_state": 0}
    return ExponentialFamily(statistics, **settings | arguments)


def amari(product):
    sizes, width = abs(product), len(product)
    return ((sizes / sizes.max(0)).sum() + (sizes.T / sizes.max(1)).sum()) / (2 * width) - 1
