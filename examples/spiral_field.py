"""Learn a noisy spiral's gradient field at three levels of noise, and save spiral.png.

Little noise gives a sharp field that is right only beside the data. Much noise gives a smooth one
that points towards the data from anywhere.
"""

import numpy as np
from matplotlib import pyplot

from zfree_fast import GaussianRBM, plot

rng = np.random.default_rng(0)
angles = 3 * np.pi * np.sqrt(rng.uniform(0.03, 1, 5000))
X = angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
X += rng.normal(0, 0.3, X.shape)

figure, axes = pyplot.subplots(1, 3, figsize=(14, 4.8), layout="constrained")
for ax, noise_std in zip(axes, (0.5, 1.0, 2.5), strict=True):
    model = GaussianRBM(64, method="denoising_score_matching", noise_std=noise_std, l2=1, tol=0.01)
    model.set_params(random_state=0).fit(X)
    plot.score_field(model, X, n_arrows=30, ax=ax).set(title=f"noise_std = {noise_std}", aspect=1)
figure.savefig("spiral.png", dpi=100)
print("Saved spiral.png")
