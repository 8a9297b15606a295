"""Gibbs chains of a Potts model, on the path of `tempering`. Features are as in `potts`."""

from ..bits.tempering import Path
from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import exp_or_zero, maximum
from ..maths.philox import uniforms
from ..maths.simd import LANES, PANEL, add_to, full, load, load_before, store, transpose_tile, where
from ..maths.vector import Lanes
from .conditionals import Pair

_STATES = 32  # gathered at once


@inline
def _pulls(couplings: Array, features: Array, low: int, high: int, out: Array) -> None:
    """Write the sum of the couplings from one chain's features to those from low to high."""
    for left in range(low, high, _STATES):
        sums = full(couplings, 0, _STATES)
        for feature in features:
            sums += load_before(couplings, (feature, left), high, _STATES)
        store(out, left - low, sums)


@inline
def _gap(parameters: Pair, base: Array, features: Array) -> float:
    """Return one chain's log p under the model, less that under the base."""
    (couplings, fields), gap = parameters, 0.0
    for site, feature in enumerate(features):
        gap += fields[feature] - base[feature]
        for earlier in features[:site]:
            gap += couplings[feature, earlier]
    return gap


@inline
def _draw(excess: Array, base: Array, beta: float, uniform: Lanes, work: Array) -> Lanes:
    """Return states drawn from softmax(base + beta * excess), with chains as lanes."""
    top = base[0] + beta * load(excess, (0, 0), PANEL)
    store(work, (0, 0), top)
    for state in range(1, len(base)):
        logit = base[state] + beta * load(excess, (state, 0), PANEL)
        store(work, (state, 0), logit)
        top = maximum(logit, top)
    norm = full(excess, 0, PANEL)
    for state in range(len(base)):
        norm += exp_or_zero(load(work, (state, 0), PANEL) - top)
        store(work, (state, 0), norm)
    drawn, mark = full(excess, 0, PANEL), uniform * norm
    for state in range(len(base) - 1):
        drawn = where(load(work, (state, 0), PANEL) < mark, drawn + 1, drawn)
    return drawn


@kernel
def potts_path(
    parameters: Pair,
    starts: Array,
    chains: tuple[Array, Array, Array],
    path: Path,
    work: tuple[Array, Array, Array],
) -> None:
    """Sweep chains of one base, given as features and a mask of the free ones, chains by sites.

    Their third part is two padded rows of zeros: for the derivative of log p by beta, and for the
    log-weights. `PANEL` divides the first chain's number. The first of ``work`` is `PANEL` by the
    most states, padded and finite, and the others have its transpose's shape.
    """
    (couplings, fields), (features, free, totals), (pulls, excess, spare) = parameters, chains, work
    base = path.bases[0]
    for chain in range(len(features) if path.betas[0] != path.betas[-1] else 0):
        totals[0, chain] = _gap(parameters, base, features[chain])
    for step in range(len(path.betas) - 1):
        beta = path.betas[step + 1]
        for top in range(0, len(features), PANEL):
            add_to(totals, (1, top), (beta - path.betas[step]) * load(totals, (0, top), PANEL))
        for site in range(features.shape[1]):  # outside the chains, so its couplings stay in cache
            low, high = starts[site], starts[site + 1]
            for top in range(0, len(features), PANEL):
                size, n_free = min(PANEL, len(features) - top), 0
                for lane in range(size):
                    if free[top + lane, site]:
                        _pulls(couplings, features[top + lane], low, high, pulls[lane])
                        n_free += 1
                if not n_free:
                    continue
                for lane in range(0, PANEL, LANES):
                    for state in range(0, high - low, LANES):
                        transpose_tile(pulls, (lane, state), excess, (state, lane))
                for feature in range(low, high):
                    own = full(excess, fields[feature] - base[feature], PANEL)
                    add_to(excess, (feature - low, 0), own)
                uniform = uniforms(path.key, step, site, path.first + top, excess)
                store(spare, (0, 0), _draw(excess, base[low:high], beta, uniform, spare))
                for lane in range(size):
                    if free[top + lane, site]:
                        old, new = features[top + lane, site] - low, int(spare[0, lane])
                        totals[0, top + lane] += excess[new, lane] - excess[old, lane]
                        features[top + lane, site] = low + new
