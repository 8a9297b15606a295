"""Learn a noisy spiral's gradient field at three levels of noise, and save spiral.png.

The log-density is a sum of bumps along the data, so each fit is one linear solve. Little noise
gives a sharp field that is right only beside the data. Much noise gives a smooth one that points
towards the data from anywhere.
"""

import argparse

import numpy as np
from matplotlib import pyplot

from zfree_fast import ExponentialFamily, plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=8000)
rng = np.random.default_rng(0)
angles = 3 * np.pi * np.sqrt(rng.uniform(0.03, 1, parser.parse_args().rows))
X = angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
X += rng.normal(0, 0.3, X.shape)
CENTRES = X[:200]


def bumps(width):
    """Return the family of Gaussian bumps in a bowl, which makes the density fall away."""

    def statistics(X):
        squares = (((X[:, None] - CENTRES) / width) ** 2).sum(axis=-1)
        return np.column_stack([np.exp(-squares / 2), X**2])

    def jacobian(X):
        slopes = statistics(X)[:, :-2, None] * (CENTRES - X[:, None]) / width**2
        return np.concatenate([slopes, 2 * X[:, None] * np.eye(2)], axis=1)

    return ExponentialFamily(statistics, jacobian=jacobian, l2=300, random_state=0)


figure, axes = pyplot.subplots(1, 3, figsize=(14, 4.4), layout="constrained")
for ax, noise_std in zip(axes, (0.4, 1.0, 2.5), strict=True):
    model = bumps(0.8 + noise_std).set_params(method="denoising_score_matching")
    model.set_params(noise_std=noise_std).fit(X)
    plot.score_field(model, X, n_arrows=30, ax=ax).set(title=f"noise_std = {noise_std}", aspect=1)
figure.savefig("spiral.png", dpi=100)
print("Saved spiral.png")
