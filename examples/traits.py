"""Show what each hidden unit learns from rating scales, and save traits.png.

python examples/traits.py bfi.csv --drop gender education age
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib import pyplot

from zfree_fast import CategoricalRBM


def made_up_answers():
    """Return 1,000 people's ratings from 1 to 5, on four items for each of three traits."""
    rng = np.random.default_rng(0)
    leanings = rng.normal(size=(1000, 3)).repeat(4, axis=1) + rng.normal(size=(1000, 12)) / 2
    items = [f"{trait}{number}" for trait in "ABC" for number in range(1, 5)]
    return pd.DataFrame(1 + np.digitize(leanings, [-1, -0.3, 0.3, 1]), columns=items)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", help="items that share one scale (default: made up)")
parser.add_argument("--drop", nargs="+", default=[], help="columns that are not items")
parser.add_argument("--units", type=int, default=6)
parser.add_argument("--epochs", type=int, default=50)
options = parser.parse_args()

answers = (pd.read_csv(options.csv) if options.csv else made_up_answers()).drop(
    columns=options.drop
)
scale = np.unique(answers.stack().dropna()).astype(int)
model = CategoricalRBM(options.units, categories=[scale] * answers.shape[1], random_state=0)
model.set_params(n_iter=options.epochs).fit(answers)

# Only the differences between an item's states have a meaning.
weights = model.components_ - model.components_.mean(axis=2, keepdims=True)
limit = np.quantile(abs(weights), 0.99)
figure = pyplot.figure(figsize=(11, 6), layout="constrained")
axes = [figure.add_subplot((options.units + 1) // 2, 2, k + 1) for k in range(options.units)]
for number, (ax, unit) in enumerate(zip(axes, weights, strict=True), 1):
    image = ax.imshow(unit.T, cmap="RdBu", vmin=-limit, vmax=limit, origin="lower", aspect="auto")
    ax.set_xticks(range(answers.shape[1]), answers.columns, rotation=90, fontsize=9)
    ax.set_yticks(range(len(scale)), scale, fontsize=9)
    ax.set(title=f"Hidden unit {number}", ylabel="answer")
figure.colorbar(image, ax=axes, label="weight", extend="both", shrink=0.6, pad=0.02)
figure.savefig("traits.png", dpi=100)
print("Saved traits.png")
