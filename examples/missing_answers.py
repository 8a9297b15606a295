"""Fit a table with more and more values missing, and save missing.png.

Dropping the incomplete rows wastes the data, and filling the holes with each column's commonest
value weakens every link. Passing the table as it is does neither.
"""

import argparse

import numpy as np
from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter

from zfree_fast import Ising

WIDTH, N_ROWS, SHARES = 10, 2000, np.linspace(0, 0.3, 4)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tables", type=int, default=20, help="how many to average over")
options = parser.parse_args()

chain = 2.0 * (np.eye(WIDTH, k=1) + np.eye(WIDTH, k=-1))
truth = Ising.from_parameters(chain, -chain.sum(axis=1) / 2)
treatments = {
    "only the complete rows": lambda X: X[~np.isnan(X).any(axis=1)],
    "holes filled with the commonest value": lambda X: np.where(
        np.isnan(X), np.nanmean(X, axis=0) > 0.5, X
    ),
    "the table as it is": lambda X: X,
}


def error(treat, share, seed):
    """Return the root mean square error of the couplings, for one table and one treatment."""
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((N_ROWS, WIDTH)) < share, np.nan, truth.sample(N_ROWS, rng))
    couplings = Ising(method="pseudolikelihood", l2=1).fit(treat(X)).couplings_
    return np.sqrt(np.mean((couplings - chain)[np.triu_indices(WIDTH, 1)] ** 2))


figure, ax = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
for (name, treat), style in zip(treatments.items(), ("s--C1", "^:C2", "o-C0"), strict=True):
    errors = [[error(treat, share, seed) for seed in range(options.tables)] for share in SHARES]
    ax.plot(SHARES, np.mean(errors, axis=1), style, label=name)
ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
ax.set(xlabel="values missing", ylabel="root mean square error of the couplings", ylim=0)
ax.set(title=f"An Ising model of {WIDTH} columns, from {N_ROWS:,} rows", xticks=SHARES)
ax.legend(title="fitted to", alignment="left")
figure.savefig("missing.png", dpi=110)
print("Saved missing.png")
