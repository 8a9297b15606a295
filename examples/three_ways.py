"""Fit two distant modes by each of the three ways round Z, and save three_ways.png.

Score matching sees only slopes, and no row lies between the modes to tell it their shares.
"""

import warnings

import numpy as np
from matplotlib import pyplot

from zfree_fast import GaussianRBM

WAYS = {
    "Cancel Z: score matching": "score_matching",
    "Sample: SML": "sml",
    "Learn Z: NCE": "nce",
}
rng = np.random.default_rng(0)
X = rng.normal(np.where(rng.random((4000, 1)) < 0.3, 5, -5))
grid = np.linspace(-9, 9, 400)[:, None]

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
for ax, (name, method) in zip(axes, WAYS.items(), strict=True):
    model = GaussianRBM(2, method=method, l2=0, random_state=0).fit(X)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*marginals")  # The picture shows what this warns of.
        density = np.exp(model.log_likelihood(grid))
    ax.hist(X, bins=60, density=True, color="0.8", label="the data")
    ax.plot(grid, density, label="the model")
    ax.set(title=name, xlabel="x")
axes[0].set_ylabel("density")
axes[-1].legend()
figure.savefig("three_ways.png", dpi=110)
print("Saved three_ways.png")
