"""Draw from three fits to two distant clusters of bits, and save clusters.png.

Pseudolikelihood and CD look only near the rows, so nothing tells them the clusters' shares. The
default fit compares its draws with the data, and corrects them.
"""

import warnings

import numpy as np
from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter

from zfree_fast import Ising

WIDTH, N_ROWS = 20, 2000
rng = np.random.default_rng(0)
X = (rng.random((N_ROWS, 1)) < 0.3) ^ (rng.random((N_ROWS, WIDTH)) < 0.02)

tables = {"The data": X}
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*marginals")  # The picture shows what this warns of.
    for name, method in {
        "pseudolikelihood": "pseudolikelihood",
        "CD": "cd",
        "default": "auto",
    }.items():
        tables[f"Draws: {name}"] = Ising(method=method, random_state=0).fit(X).sample(10_000)

figure, axes = pyplot.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
for ax, (name, rows) in zip(axes, tables.items(), strict=True):
    counts = rows.sum(axis=1)
    shares = np.bincount(counts, minlength=WIDTH + 1) / len(rows)
    ax.bar(range(WIDTH + 1), shares, color="0.5" if rows is X else "C0")
    note = f"{np.mean(counts > WIDTH / 2):.0%} are mostly on"
    ax.text(0.5, 0.9, note, ha="center", transform=ax.transAxes)
    ax.set(title=name, xlabel="bits that are on")
axes[0].set_ylabel("share of the rows")
axes[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure.savefig("clusters.png", dpi=110)
print("Saved clusters.png")
