"""The partition function by annealed importance sampling (Neal, 2001)."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..engines.threads import Threads
from ..kernels.layout import Array
from .population import Discrete, Population, starting_fields

_SEGMENTS = 32  # equal stretches of the path, each with its own number of temperatures
_PILOT_STEPS = 1024
_GOAL = 0.02  # the standard error at which "auto" stops
_WORK = 1 << 33  # the most multiplications that "auto" gives one chain
_MOST_STEPS = 1 << 16


class Run(NamedTuple):
    """An estimate of log Z, and what it showed about its path."""

    value: float
    stderr: float
    base: Array
    n_steps: int
    roughness: Array  # with n steps, a segment adds roughness ** 2 / n to a log-weight's variance


def most_steps(model: Discrete) -> int:
    """Return the most temperatures that are used by default."""
    return int(np.clip(_WORK // model.row_work, _PILOT_STEPS, _MOST_STEPS))


def estimate(
    model: Discrete,
    rates: Array,
    n_chains: int,
    n_steps: int | None,
    engine: Threads,
    rng: np.random.Generator,
) -> Run:
    """Try both paths briefly, then run the better with its temperatures where they help most."""

    def run(base: Array, length: int, roughness: Array) -> Run:
        population = Population(model, base, n_chains, engine, rng)
        # Steps in proportion to roughness give the least variance; some are spread evenly.
        shares = np.cumsum(np.r_[0, roughness + roughness.mean() / 4 + 1e-12])
        ends = np.linspace(0, 1, _SEGMENTS + 1)
        betas = np.interp(np.linspace(0, shares[-1], length + 1)[1:], shares, ends)
        measured = np.zeros(_SEGMENTS)
        for k, part in enumerate(np.split(betas, np.searchsorted(betas, ends[1:-1], "right"))):
            before = population.log_weights.copy()
            population.run(part)
            measured[k] = np.std(population.log_weights - before) * len(part) ** 0.5
        stderr = np.std(softmax(population.log_weights), ddof=1) * n_chains**0.5
        return Run(float(population.log_evidence()[0]), float(stderr), base, length, measured)

    pilot = min(_PILOT_STEPS, n_steps or _PILOT_STEPS)
    near, fair = (run(base, pilot, np.ones(_SEGMENTS)) for base in starting_fields(model, rates))
    best = fair if fair.value - near.value > 2 * np.hypot(near.stderr, fair.stderr) else near
    if n_steps:
        return run(best.base, n_steps, best.roughness)
    while best.stderr > _GOAL and best.n_steps < most_steps(model):
        wanted = 2 * best.n_steps * max(2, (best.stderr / _GOAL) ** 2)
        best = run(best.base, int(min(wanted, most_steps(model))), best.roughness)
    return best
