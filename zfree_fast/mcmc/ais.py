"""The partition function by annealed importance sampling (Neal, 2001), checked in reverse.

Forward chains cannot tell that they have lost a mode. A chain that starts in it, from a row of the
data, and is warmed along the same path, implies a much greater Z (Burda, Grosse and Salakhutdinov,
2015). Such a row then becomes the centre of a new base distribution.
"""

from typing import NamedTuple

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .bases import BaseDistributions, Pool

_SEGMENTS = 32  # The path has this many equal parts, each with its own number of temperatures.
_TRIAL_STEPS = 1024
_TARGET_STDERR = 0.02  # "auto" lengthens the path until the standard error is below this.
MOST_STDERR = 0.25  # Past this, a few chains carry the estimate.
_CHAIN_WORK = 1 << 33  # "auto" gives one chain up to about this many multiplications.
_MOST_STEPS = 1 << 16
_REVERSE_STARTS = 64  # Reverse AIS starts from this many rows.
_LIKELIEST_STARTS = 16  # This many of those are the rows of lowest energy.
_TRIES = 3
_NEW_BASES = 8  # A try that lost a mode adds up to this many base distributions.


class Run(NamedTuple):
    """An estimate of log Z, and what it showed about its path."""

    pool: Pool
    betas: Array
    roughness: Array  # With n steps, a segment adds roughness ** 2 / n to a log-weight's variance.
    log_weight_std: float


def _reverse_starts(model: DiscreteModel, rows: Rows, engine: Threads) -> Array:
    """Return the starts of reverse AIS: the likeliest rows, and others from every rank."""
    order = np.unique(engine.energies(model, rows), return_index=True)[1]
    ranks = np.linspace(0, len(order) - 1, _REVERSE_STARTS - _LIKELIEST_STARTS).astype(int)
    return np.rint(
        rows.take(np.union1d(order[:_LIKELIEST_STARTS], order[ranks])).astype(np.float32)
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
        paths = BaseDistributions(model, centres, n_chains, engine)
        run = _forward(paths, n_steps, rng)
        value, stderr = run.pool.value, run.pool.stderr
        if states is None:
            return value, stderr
        excess = paths.reverse_ais(states, np.append(run.betas[-2::-1], 0), rng) - value
        # In a mode that was found, the excess is about normal with a mean of half its variance.
        lost = excess > run.log_weight_std**2 / 2 + 4 * run.log_weight_std + 2
        if not lost.any():
            return value, stderr
        worst = np.argsort(-excess)[: min(lost.sum(), _NEW_BASES)]
        centres = np.vstack([model.states.indicators(states[worst]), centres])
    return value, max(stderr, float(excess.max()))


def _forward(paths: BaseDistributions, n_steps: int | None, rng: np.random.Generator) -> Run:
    """Run briefly, and then with the chains and the temperatures where they help most."""
    most = int(np.clip(_CHAIN_WORK // paths.model.row_work, _TRIAL_STEPS, _MOST_STEPS))
    run = _run(paths, min(_TRIAL_STEPS, n_steps or _TRIAL_STEPS), None, rng)
    if n_steps:
        return _run(paths, n_steps, run, rng)
    while run.pool.stderr > _TARGET_STDERR and len(run.betas) < most:
        wanted = 2 * len(run.betas) * max(2, (run.pool.stderr / _TARGET_STDERR) ** 2)
        run = _run(paths, int(wanted) if wanted < most / 4 else most, run, rng)
    if MOST_STDERR < run.pool.stderr < 2 * MOST_STDERR:  # one longer run may yet be trusted
        run = _run(paths, 2 * most, run, rng)
    return run


def _run(paths: BaseDistributions, n_steps: int, last: Run | None, rng: np.random.Generator) -> Run:
    """Anneal once, placing the chains and the temperatures by what the last run showed."""
    chains = paths.populate(rng, last.pool.masses if last else None)
    roughness = last.roughness if last else np.ones(_SEGMENTS)
    # Steps in proportion to roughness give the least variance; some are spread evenly.
    shares = np.cumsum(np.r_[0, roughness + roughness.mean() / 4 + 1e-12])
    ends = np.linspace(0, 1, _SEGMENTS + 1)
    betas = np.interp(np.linspace(0, shares[-1], n_steps + 1)[1:], shares, ends)
    parts = np.split(betas, np.searchsorted(betas, ends[1:-1], "right"))
    totals = []
    for part in np.empty(0), *parts:
        chains.run(part)
        means = np.bincount(chains.groups, chains.log_weights) / chains.sizes
        totals.append(chains.log_weights - means[chains.groups])
    pool = paths.pool(chains)
    relevance = (pool.masses / chains.sizes)[chains.groups]
    variances = (np.diff(totals, axis=0) ** 2 * relevance).sum(axis=1)
    roughness = np.sqrt(variances * list(map(len, parts)))
    return Run(pool, betas, roughness, float((totals[-1] ** 2 * relevance).sum() ** 0.5))
