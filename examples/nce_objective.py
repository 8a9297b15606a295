"""Show NCE's objective peaking where the model equals the data, and save nce_objective.png.

The model is exp(-x ** 2 / (2 width ** 2) + c). Maximum likelihood would send c to infinity, but
NCE's peak is at c = -log Z.
"""

import numpy as np
from matplotlib import pyplot
from matplotlib.colors import BoundaryNorm
from scipy import stats

from zfree_fast import ExponentialFamily, losses

WIDTH, N_NEGATIVES = 1.5, 5
rng, noise = np.random.default_rng(0), stats.norm(0, 2)
data = rng.normal(0, WIDTH, 4000)
draws = noise.rvs((len(data), N_NEGATIVES), random_state=rng)
log_q = noise.logpdf(data), noise.logpdf(draws)


def objective(width, constant):
    """Return the mean log-probability of telling the data from the noise."""
    scores = (constant - (each / width) ** 2 / 2 for each in (data, draws))
    return -losses.binary_nce_from_scores(*scores, *log_q)[0]


widths, constants = np.linspace(0.9, 2.6, 35), np.linspace(-2.3, -0.3, 35)
surface = np.array([[objective(width, constant) for width in widths] for constant in constants])
model = ExponentialFamily(lambda X: -(X**2) / 2, random_state=0).fit(data[:, None])
truth = WIDTH, -np.log(WIDTH * np.sqrt(2 * np.pi))
fitted = model.coef_[0] ** -0.5, -model.nce_log_partition_

figure, ax = pyplot.subplots(layout="constrained")
levels = surface.max() - np.append(np.geomspace(np.ptp(surface), 1e-3, 11), 0)
filled = ax.contourf(widths, constants, surface, levels, norm=BoundaryNorm(levels, 256))
figure.colorbar(filled, label="NCE's objective", format="%.3f")
ax.plot(widths, -np.log(widths * np.sqrt(2 * np.pi)), "k--", label="normalised models")
ax.plot(*truth, "ko", fillstyle="none", markersize=12, label="the data's density")
ax.plot(*fitted, "r+", markersize=10, label="ExponentialFamily's fit")
ax.set(xlabel="width", ylabel="c", title="The model exp(c \N{MINUS SIGN} x² / (2 width²))")
ax.legend(framealpha=1)
figure.savefig("nce_objective.png", dpi=100)
print("width and c: true {:.3f} {:.3f}, fitted {:.3f} {:.3f}".format(*truth, *fitted))
print("Saved nce_objective.png")
