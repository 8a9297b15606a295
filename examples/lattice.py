"""Recover the couplings of a spin glass on a lattice from its states, and save lattice.png."""

import numpy as np
from matplotlib import pyplot

from zfree_fast import Ising, plot

SIDE, N_ROWS = 6, 3000
rng = np.random.default_rng(0)
sites = np.argwhere(np.ones((SIDE, SIDE)))
adjacent = abs(sites[:, None] - sites).sum(axis=2) == 1
upper = (
    np.triu(adjacent) * rng.choice([-1, 1], adjacent.shape) * rng.uniform(0.1, 0.6, adjacent.shape)
)
truth = Ising.from_parameters(upper + upper.T, np.zeros(len(sites)), coding="spin")
X = truth.sample(N_ROWS, random_state=0)

model = Ising(l1=30).fit(X)  # It is not told of the lattice.

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
titles = "The true couplings (blue is positive)", f"Fitted to {N_ROWS:,} states"
for ax, each, title in zip(axes, (truth, model), titles, strict=False):
    plot.network(each, positions=sites, labels=[""] * len(sites), maximum=0.6, ax=ax)
    ax.get_legend().remove()
    ax.set(title=title, aspect=1)
pairs = np.triu_indices(len(sites), 1)
axes[2].axline((0, 0), slope=1, color="0.6", linewidth=0.8)
axes[2].plot(truth.couplings_[pairs], model.couplings_[pairs], "o", markersize=4, alpha=0.6)
axes[2].set(title=f"All {len(pairs[0])} pairs", xlabel="true coupling", ylabel="fitted coupling")
figure.savefig("lattice.png", dpi=110)
print("Saved lattice.png")
