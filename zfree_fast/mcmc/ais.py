"""The partition function by annealed importance sampling (Neal, 2001), checked in reverse.

Forward chains cannot tell that they have lost a mode. A chain that starts in it, from a row of the
data, and is warmed along the same path, implies a much greater Z (Burda, Grosse and Salakhutdinov,
2015). Such a row then becomes the centre of a new base distribution.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .annealer import Annealer, Run
from .partition import Annealing
from .settings import Settings

_TRIES = 3
_UNEVEN = 2.0  # With a greater variance in the log-weights, most runs fall short of Z.


def _reverse_starts(model: DiscreteModel, rows: Rows, engine: Threads) -> Array:
    """Return the starts of reverse AIS: the likeliest rows, and others from every rank."""
    order = np.unique(engine.energies(model, rows), return_index=True)[1]
    ranks = np.linspace(0, len(order) - 1, Settings.probes * 3 // 4).astype(int)
    return np.rint(
        rows.take(np.union1d(order[: Settings.probes // 4], order[ranks])).astype(np.float32)
    )


def estimate(
    annealer: Annealer, settings: Annealing, rng: np.random.Generator
) -> tuple[float, float]:
    """Return log Z and its standard error, which covers any mode of the rows that stays lost."""
    rows = settings.rows
    states = None if rows is None else _reverse_starts(annealer.model, rows, annealer.engine)
    for _ in range(_TRIES):
        annealer, runs = _forward(annealer, settings, rng)
        value, stderr = _combined(runs)
        if states is None:
            return value, stderr
        excess, lost = _lost_rows(annealer, states, max(runs, key=lambda x: len(x.betas)), rng)
        if not len(lost):
            return value, stderr
        annealer = annealer.also_from(lost[: Settings.probes // 8], rng)
    return value, max(stderr, excess)


def _lost_rows(
    annealer: Annealer, states: Array, run: Run, rng: np.random.Generator
) -> tuple[float, Array]:
    """Return the most by which some rows put log Z too low, and the rows that do so, worst first.

    A chain may stray to another mode on its way back, so a row must do so three times running.
    """
    stride = min(1 + len(run.betas) // (4 * Settings.draw_steps), 3)  # Long paths are cut.
    betas, excess = np.append(run.betas[::-stride][1:], 0), np.full(len(states), np.inf)
    # In a mode that was found, the excess is about normal with a mean of half its variance.
    variance = stride * run.variance
    limit = variance / 2 + 4 * variance**0.5 + 2
    for _ in range(_TRIES):
        excess = np.minimum(excess, annealer.reverse_ais(states, betas, rng) - run.value)
        states, excess = states[excess > limit], excess[excess > limit]
        if not len(states):
            return 0.0, states
    return float(excess.max()), states[np.argsort(-excess)]


def _expected_error(run: Run) -> float:
    """Return a run's standard error, or what log-normal weights would give if that is more.

    Very uneven weights seldom show their own spread, since the rare heavy ones are missing.
    """
    relative = np.expm1(min(run.variance, 700)) * (run.masses**2 / run.chains.sizes).sum()
    return max(run.stderr, np.log1p(relative) ** 0.5)


def _still_counts(earlier: Run, later: Run) -> bool:
    """Return whether a run has fairly even weights, and has lost no mode that a later one found."""
    error = np.hypot(_expected_error(earlier), _expected_error(later))
    return bool(earlier.variance < _UNEVEN and later.value - earlier.value < 2 * error)


def _combined(runs: list[Run]) -> tuple[float, float]:
    """Return log Z and its standard error from some runs, each weighted by its work.

    Uneven weights also mean modes that chains seldom reach, and that more such runs would miss too.
    """
    values, variances = np.array([(run.value, run.variance) for run in runs]).T
    shares = softmax(np.log([len(run.shares) * len(run.betas) for run in runs]))
    value = logsumexp(values, b=shares)
    within = np.linalg.norm(shares * list(map(_expected_error, runs)))
    between = np.linalg.norm(shares * (values - value)) / max(1 - shares @ shares, 0.5) ** 0.5
    unseen = Settings.heavy_share * min(shares @ variances, _UNEVEN)
    return float(value), float(np.hypot(max(within, between), unseen))


def _forward(
    annealer: Annealer, settings: Annealing, rng: np.random.Generator
) -> tuple[Annealer, list[Run]]:
    """Take ever longer runs, until they are enough or it is time for the one that was asked for."""
    usual, work = Settings.look_chains[0], annealer.model.row_work
    n_chains = settings.n_chains or usual
    # A short run cannot show the modes that it lacks, so cheap ones always look for them first.
    cheap = min(Settings.cheap_work // (work * usual), Settings.most_steps)
    if settings.n_steps:
        most = max(settings.n_steps // 2, 3 * Settings.look_steps, cheap)
    else:
        most = int(np.clip(Settings.chain_work // work, Settings.draw_steps, Settings.most_steps))
    (fine, rough), length, done = Settings.target_stderrs, Settings.look_steps, 0
    runs: list[Run] = []
    while True:
        run = annealer.run(length, rng, resamples=False)
        done, annealer = done + length, annealer.after(run, rng)
        runs = [*(each for each in runs if _still_counts(each, run)), run]
        is_whole, error = not len(run.heaviest()), _combined(runs)[1]
        is_cheap = work * n_chains * done * min((error / fine) ** 2, 8) < Settings.cheap_work
        target = fine if is_cheap and not settings.n_steps else rough
        is_precise = done > length and error < target
        is_due = bool(settings.n_steps) and done + length > cheap
        if done >= most or (is_whole and (is_precise or is_due)):
            break
        annealer = annealer.with_chains(max(n_chains, usual))
        # Once the weights are even, only more runs help. Until then, one long run beats several.
        length = int(length * np.clip(4 * run.variance, 1, Settings.growth))
        length = max(most - done, Settings.look_steps) if 3 * length > most - done else length
    if settings.n_steps:
        runs.append(annealer.with_chains(n_chains).run(settings.n_steps, rng, resamples=False))
    return annealer, runs
