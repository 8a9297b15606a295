"""The partition function by annealed importance sampling (Neal, 2001), checked in reverse.

Forward chains cannot tell that they have lost a mode. A chain that starts in it, from a row of the
data, and is warmed along the same path, implies a much greater Z (Burda, Grosse and Salakhutdinov,
2015). Such a row then becomes the centre of a new base distribution.
"""

from functools import partial

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .annealer import Annealer, Run
from .settings import Settings

_TRIES = 3


def _reverse_starts(model: DiscreteModel, rows: Rows, engine: Threads) -> Array:
    """Return the starts of reverse AIS: the likeliest rows, and others from every rank."""
    order = np.unique(engine.energies(model, rows), return_index=True)[1]
    ranks = np.linspace(0, len(order) - 1, Settings.probes * 3 // 4).astype(int)
    return np.rint(
        rows.take(np.union1d(order[: Settings.probes // 4], order[ranks])).astype(np.float32)
    )


def estimate(
    model: DiscreteModel,
    centres: Array,
    rows: Rows | None,
    n_chains: int,
    n_steps: int | None,
    engine: Threads,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return log Z and its standard error, which covers any mode of ``rows`` that stays lost."""
    states = None if rows is None else _reverse_starts(model, rows, engine)
    for _ in range(_TRIES):
        annealer = Annealer(model, centres, n_chains, engine)
        run = _forward(annealer, n_steps, rng)
        value, stderr = run.pool.value, run.pool.stderr
        if states is None:
            return value, stderr
        excess = annealer.reverse_ais(states, np.append(run.betas[-2::-1], 0), rng) - value
        # In a mode that was found, the excess is about normal with a mean of half its variance.
        logs, groups = run.chains.log_weights, run.chains.groups
        squares = (logs - (np.bincount(groups, logs) / run.chains.sizes)[groups]) ** 2
        variance = (squares * (run.pool.masses / run.chains.sizes)[groups]).sum()
        lost = excess > variance / 2 + 4 * variance**0.5 + 2
        if not lost.any():
            return value, stderr
        worst = np.argsort(-excess)[: min(lost.sum(), Settings.probes // 8)]
        centres = np.vstack([model.states.indicators(states[worst]), centres])
    return value, max(stderr, float(excess.max()))


def _forward(annealer: Annealer, n_steps: int | None, rng: np.random.Generator) -> Run:
    """Run briefly, and then with the chains and the temperatures where they help most."""
    trial, target = Settings.trial_steps, Settings.target_stderr
    most = int(np.clip(Settings.chain_work // annealer.model.row_work, trial, Settings.most_steps))
    anneal = partial(annealer.run, rng=rng, resamples=False)
    run = anneal(int(np.clip(n_steps or trial, 2 * Settings.segments, trial)))
    if n_steps:
        asked = anneal(n_steps, last=run)
        if n_steps >= len(run.betas):
            return asked
        # So short a run sees only the modes that it starts in, and the trial shows what it lacks.
        stderr = np.hypot(asked.pool.stderr, run.pool.value - asked.pool.value)
        return asked._replace(pool=asked.pool._replace(stderr=float(stderr)))
    while run.pool.stderr > target and len(run.betas) < most:
        wanted = 2 * len(run.betas) * max(2, (run.pool.stderr / target) ** 2)
        run = anneal(int(wanted) if wanted < most / 4 else most, last=run)
    # One longer run may yet be trusted.
    if Settings.most_stderr < run.pool.stderr < 2 * Settings.most_stderr:
        run = anneal(2 * most, last=run)
    return run
