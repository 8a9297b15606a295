"""A diagonal quadratic plus potentials of projections: numerical slopes, and Gibbs chains."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .chains import uniforms

# Each shape and its first two derivatives, in forms that take complex steps.
SHAPES = (
    (
        lambda u: 2 * np.log(np.cosh(u / 2)),
        lambda u: np.tanh(u / 2),
        lambda u: 1 / (1 + np.cosh(u)),
    ),
    (
        lambda u: np.log(1 + u**2),
        lambda u: 2 * u / (1 + u**2),
        lambda u: 2 * (1 - u**2) / (1 + u**2) ** 2,
    ),
    (lambda u: u * np.sign(u.real), lambda u: np.sign(u.real), lambda u: 0 * u),
    (
        lambda u: 2 * np.log(np.cosh(u / 2)) - u**2 / 4,
        lambda u: np.tanh(u / 2) - u / 2,
        lambda u: 1 / (1 + np.cosh(u)) - 1 / 2,
    ),
)


@dataclass
class Projections:
    shape: int  # or one for each projection, as the gain may be
    gain: float
    parameters: tuple  # weights, offsets, linear, stiffness

    def _ridge(self, order, X):
        fields = X @ self.parameters[0].T + self.parameters[1]
        return self.gain * np.choose(self.shape, [each[order](fields) for each in SHAPES])

    def energy(self, X):
        _, _, linear, stiffness = self.parameters
        return X**2 @ stiffness / 2 - X @ linear - self._ridge(0, X).sum(axis=1)

    def derivatives(self, X):
        weights, _, linear, stiffness = self.parameters
        laplacians = self._ridge(2, X) @ (weights**2).sum(axis=1) - stiffness.sum()
        return self._ridge(1, X) @ weights + linear - stiffness * X, laplacians

    def source_sums(self, X, shares):
        """Return the weighted sums of every g(u), of g'(u_i) x_j, and of g''(u_i) u_j ** 2."""
        values, slopes, bends = (shares * self._ridge(order, X).T for order in range(3))
        return values.sum(), slopes @ X, bends @ (X @ self.parameters[0].T) ** 2

    def hyvarinen(self, X):
        scores, laplacians = self.derivatives(X)
        return (scores**2).sum(axis=1) / 2 + laplacians

    def slope(self, loss, X, which, direction):
        """Return each row's derivative of a loss along one parameter, by a complex step."""
        moved = list(self.parameters)
        moved[which] = moved[which] + 1e-30j * direction
        return loss(Projections(self.shape, self.gain, tuple(moved)), X).imag / 1e-30


def fastica_step(weights, slope, X, shares):
    """Return the next rotation, and the least singular value of the matrix that it is nearest."""
    sources = weights @ X.T
    pulls = np.tanh(slope * sources)
    bends = slope * (1 - pulls**2) @ shares
    left, gains, right = np.linalg.svd((pulls - bends[:, None] * sources) * shares @ X)
    return left @ right, gains[-1]


def picard_step(weights, bends, least, gradient):
    relative = gradient @ weights.T
    step = np.diag(relative.diagonal() / np.maximum(bends.diagonal() + 1, least))
    for i, j in zip(*np.triu_indices(len(weights), 1), strict=True):
        block = np.array([[bends[i, j], 1], [1, bends[j, i]]])
        block += np.eye(2) * max(0, least - np.linalg.eigvalsh(block)[0])
        step[i, j], step[j, i] = np.linalg.solve(block, [relative[i, j], relative[j, i]])
    return step @ weights


def normals(key, step, rows, positions):
    radii = np.sqrt(-2 * np.log(uniforms(key, step, 2 * rows, positions)))
    return radii * np.sin(np.pi * (uniforms(key, step, 2 * rows + 1, positions) - 0.5))


def gibbs(model, X, key, n_steps, first, hops):
    weights, offsets, linear, stiffness = model.parameters
    chains, units = first + np.arange(len(X)), np.arange(len(weights))
    for step in range(0, 3 * n_steps, 3):
        hidden = (expit(X @ weights.T + offsets) > uniforms(key, step, units, chains).T) - 0.5
        for j in units if hops else ():
            logs = []
            for hidden[:, j] in -0.5, 0.5:  # the log-marginal of each value
                pulls = linear + hidden @ weights
                logs.append(hidden @ offsets + pulls**2 @ (0.5 / stiffness))
            hidden[:, j] = (
                uniforms(key, step + 1, [j], chains)[0] < expit(logs[1] - logs[0])
            ) - 0.5
        noise = normals(key, step + 2, np.arange(X.shape[1]), chains).T
        X = (linear + hidden @ weights) / stiffness + noise / np.sqrt(stiffness)
    return X
