"""Set estimates of log Z and their stated errors beside its exact value, and save annealing.png.

The model is a ring of spins. It has far too many states to list, but its Z has a closed form.
"""

import argparse

import numpy as np
from matplotlib import pyplot

from zfree_fast import Ising

WIDTH, TEMPERATURES = 100, (30, 100, 300, 1000, "auto")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=8)
options = parser.parse_args()

links = np.random.default_rng(0).normal(size=WIDTH)
ring = np.roll(np.diag(links), 1, axis=1)
exact = np.log(np.prod(2 * np.cosh(links)) + np.prod(2 * np.sinh(links)))

figure, ax = pyplot.subplots(figsize=(7.5, 4), layout="constrained")
line = ax.axhline(exact, color="0.2", linewidth=1)
for place, n_temperatures in enumerate(TEMPERATURES):
    for seed, shift in enumerate(np.linspace(-0.3, 0.3, options.seeds)):
        model = Ising.from_parameters(
            ring + ring.T, np.zeros(WIDTH), coding="spin", random_state=seed
        )
        value, stderr, _ = model.log_partition(n_temperatures=n_temperatures)
        bar = ax.errorbar(place + shift, value, 2 * stderr, fmt="oC0", markersize=4, linewidth=1)
ax.set_xticks(range(len(TEMPERATURES)), TEMPERATURES)
ax.set(title=f"A ring of {WIDTH} spins", xlabel="n_temperatures", ylabel="log Z")
ax.legend([line, bar], ["exact", "one seed's estimate, ± 2 stated errors"])
figure.savefig("annealing.png", dpi=110)
print("Saved annealing.png")
