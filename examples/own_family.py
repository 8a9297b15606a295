"""Fit a family whose normaliser has no closed form: log p(x) = a x + b x ** 2 + c x ** 4."""

import numpy as np

from zfree_fast import ExponentialFamily

POWERS, TRUTH = np.array([1, 2, 4]), np.array([0.3, 2.0, -1.0])  # a tilted double well


def statistics(X):
    """Return shape (n_samples, n_statistics)."""
    return X**POWERS


def jacobian(X):
    """Return shape (n_samples, n_statistics, n_features)."""
    return (POWERS * X ** (POWERS - 1))[:, :, None]


def laplacian(X):
    """Return shape (n_samples, n_statistics)."""
    return POWERS * (POWERS - 1) * X ** np.maximum(POWERS - 2, 0)


grid = np.linspace(-3, 3, 60_001)[:, None]
density = np.exp(statistics(grid) @ TRUTH)
X = np.random.default_rng(0).choice(grid, 20_000, p=density / density.sum())

print(f"{'truth':26}{TRUTH.round(2)}, log Z {np.log(np.trapezoid(density, grid[:, 0])):.3f}")
model = ExponentialFamily(statistics, random_state=0).fit(X)  # NCE needs no derivatives
print(f"{model.method:26}{model.coef_.round(2)}, log Z {model.nce_log_partition_:.3f}")
for method in "score_matching", "denoising_score_matching":
    model.set_params(method=method, jacobian=jacobian, laplacian=laplacian).fit(X)
    print(f"{method:26}{model.coef_.round(2)}")
