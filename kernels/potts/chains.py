"""Gibbs chains of a Potts model, on the path of `tempering` and as the replicas of `exchange`.

Features are as in `conditionals`, and the arithmetic is float32. Chains are the lanes of a panel. A
site's pulls, which are the sums of its couplings to a chain's states, come from `lookups` or from
`strips`, whichever is quicker for the model.
"""

from typing import NamedTuple

import numpy as np

from .. import layout
from ..bits.exchange import Temperatures
from ..bits.tempering import Path
from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array
from ..maths.functions import exp, exp_or_zero, maximum
from ..maths.lookup import IS_QUICK
from ..maths.philox import uniforms
from ..maths.simd import PANEL, add_to, full, load, pack, store, where, widen
from ..maths.vector import Lanes
from . import lookups, strips
from .conditionals import Pair
from .lookups import Lookups
from .strips import Strip

_TILES_PER_ROW, _TILES_PER_SITE = 35, 300  # of `lookups`, that take as long as those of `strips`


class Model(NamedTuple):
    """The parameters, laid out for sweeps."""

    couplings: Array
    fields: Array
    constant: float  # of log p
    starts: Array  # each site's first feature
    strips: Array  # each strip's first site; all the panels pass over one strip before the next
    lookups: Lookups  # with no sites, if they are not used


class _Chains(NamedTuple):
    codes: Array  # panels by sites by lanes
    free: Array  # likewise
    labels: Array  # panels by lanes
    spans: Array  # each panel's least and greatest label
    bases: Array
    betas: Array  # each panel's
    gaps: Array  # panels by lanes: log p under the model, less that under the base


class _Work(NamedTuple):
    pulls: Array  # a site's states by lanes
    odds: Array  # likewise


# The pulls come from a `Strip`, or from the selectors of `lookups`. The kernels take both, and
# Numba compiles no branch for the one that is None.
_Strip = Strip | None
_Chosen = Array | None


def arrange(parameters: Pair, starts: Array, firsts: Array) -> Model:
    """Lay out a model whose strips begin at some sites."""
    (couplings, fields), n_sites = parameters, len(starts) - 1
    by_strips = n_sites * (_TILES_PER_ROW * (len(firsts) - 1) + _TILES_PER_SITE)
    is_quicker = IS_QUICK and lookups.count_tiles(starts) < by_strips
    if is_quicker and (rounded := lookups.rounded(couplings, fields, starts)):
        tiles, fields, constant = rounded
        return Model(couplings, fields, constant, starts, firsts, tiles)
    return Model(couplings, fields, 0.0, starts, firsts, lookups.NONE)


@inline
def _base(chains: _Chains, panel: int, feature: int) -> Lanes:
    lowest, highest = chains.spans[panel, 0], chains.spans[panel, 1]
    base = full(chains.bases, chains.bases[lowest, feature], PANEL)
    for label in range(lowest + 1, highest + 1):
        others = load(chains.labels, (panel, 0), PANEL) != label
        base = where(others, base, chains.bases[label, feature])
    return base


@inline
def _own(values: Array, n_states: int, codes: Lanes) -> Lanes:
    """Return each lane's entry from the row of its state."""
    own = load(values, (0, 0), PANEL)
    for state in range(1, n_states):
        own = where(codes != state, own, load(values, (state, 0), PANEL))
    return own


@inline
def _redraw(
    model: Model, chains: _Chains, panel: int, site: int, clock: tuple[int, int, int], work: _Work
) -> None:
    """Draw a site from its pulls, where it is free."""
    (excess, odds), (key, step, number), low = work, clock, model.starts[site]
    n_states, top = model.starts[site + 1] - low, full(odds, -np.inf, PANEL)
    for state in range(n_states):
        base = _base(chains, panel, low + state)
        own = load(excess, (state, 0), PANEL) + (model.fields[low + state] - base)
        logit = base + chains.betas[panel] * own
        store(excess, (state, 0), own)
        store(odds, (state, 0), logit)
        top = maximum(logit, top)
    norm = full(odds, 0, PANEL)
    for state in range(n_states):
        norm += exp_or_zero(load(odds, (state, 0), PANEL) - top)
        store(odds, (state, 0), norm)
    mark = norm * uniforms(key, step, site, number + PANEL * panel, odds)
    new, old = full(chains.codes, 0, PANEL), load(chains.codes, (panel, site, 0), PANEL)
    for state in range(n_states - 1):
        new = where(load(odds, (state, 0), PANEL) < mark, new + 1, new)
    new = where(load(chains.free, (panel, site, 0), PANEL) != 0, new, old)
    store(chains.codes, (panel, site, 0), new)
    if chains.gaps.size:
        rise = _own(excess, n_states, new) - _own(excess, n_states, old)
        add_to(chains.gaps, (panel, 0), widen(rise))


@inline
def _count(model: Model, chains: _Chains, panel: int, site: int, pulls: Array) -> None:
    """Add a site's part of the gaps. It shares each coupling with another site."""
    low, n_states = model.starts[site], model.starts[site + 1] - model.starts[site]
    for state in range(n_states):
        own = model.fields[low + state] - _base(chains, panel, low + state)
        store(pulls, (state, 0), own + 0.5 * load(pulls, (state, 0), PANEL))
    codes = load(chains.codes, (panel, site, 0), PANEL)
    add_to(chains.gaps, (panel, 0), widen(_own(pulls, n_states, codes)))


@inline
def _note(
    model: Model, chains: _Chains, panel: int, site: int, strip: _Strip, chosen: _Chosen
) -> None:
    """Pass a site's states to whichever finds the pulls."""
    if chosen is not None:
        codes = load(chains.codes, (panel, site, 0), PANEL)
        lookups.note(model.lookups, site, codes, chosen[panel])
    if strip is not None:
        strips.note(strip, PANEL * panel, site, model.starts[site], chains.codes[panel, site])


@inline
def _note_all(model: Model, chains: _Chains, strip: _Strip, chosen: _Chosen) -> None:
    for panel in range(len(chains.codes)):
        for site in range(len(model.starts) - 1):
            _note(model, chains, panel, site, strip, chosen)


@inline
def _free_lanes(chains: _Chains, panel: int, first: int, stop: int) -> int:
    """Return a bit for each chain that has one of some sites free."""
    free = full(chains.free, 0, PANEL)
    for site in range(first, stop):
        free |= load(chains.free, (panel, site, 0), PANEL)
    return pack(free != 0)


@inline
def _mark_wanted(chains: _Chains, first: int, stop: int, are_all: bool, wanted: Array) -> bool:
    """Mark the chains that need the pulls on some sites, and return whether there are any."""
    is_any = are_all
    for top in range(0, len(wanted), PANEL):
        free = _free_lanes(chains, top // PANEL, first, stop)
        for lane in range(min(PANEL, len(wanted) - top)):
            wanted[top + lane] = are_all or free >> np.uint64(lane) & np.uint64(1)
        is_any |= free != 0
    return is_any


@subroutine
def _sweep(
    model: Model,
    chains: _Chains,
    clock: tuple[int, int, int],
    work: _Work,
    strip: _Strip,
    chosen: _Chosen,
) -> None:
    """Draw each free site, given a key, a step and the first chain's number.

    Step -1 draws nothing, and measures the gaps.
    """
    starts, measuring = model.starts, clock[1] < 0
    if measuring:
        chains.gaps[:] = model.constant
    for k in range(len(model.strips) - 1):
        first, stop = model.strips[k], model.strips[k + 1]
        if strip is not None:
            if not _mark_wanted(chains, first, stop, measuring, strip.wanted):
                continue
            strips.gather(model.couplings, starts, first, stop, strip)
        for panel in range(len(chains.codes)):
            for site in range(first, stop):
                if measuring or _free_lanes(chains, panel, site, site + 1):
                    if strip is not None:
                        left, size = starts[site] - starts[first], starts[site + 1] - starts[site]
                        strips.pull(strip, PANEL * panel, left, size, work.pulls)
                    if chosen is not None:
                        lookups.pull(model.lookups, site, chosen[panel], work.pulls)
                    if measuring:
                        _count(model, chains, panel, site, work.pulls)
                    else:
                        _redraw(model, chains, panel, site, clock, work)
                        _note(model, chains, panel, site, strip, chosen)
                if strip is not None and site + 1 < stop:
                    strips.pass_on(strip, PANEL * panel, site, starts[first])


@kernel
def _path(
    model: Model,
    chains: _Chains,
    betas: Array,
    stream: tuple[int, int],
    out: Array,
    work: _Work,
    strip: _Strip,
    chosen: _Chosen,
) -> None:
    _note_all(model, chains, strip, chosen)
    for step in range(-1 if chains.gaps.size else 0, len(betas) - 1):
        for panel in range(len(chains.gaps) if step >= 0 else 0):
            rise = (betas[step + 1] - betas[step]) * load(chains.gaps, (panel, 0), PANEL)
            add_to(out, PANEL * panel, rise)
        chains.betas[:] = betas[step + 1]
        _sweep(model, chains, (stream[0], step, stream[1]), work, strip, chosen)


@inline
def _swap(values: Array, cold: tuple[int, ...], hot: tuple[int, ...], taken: Lanes) -> None:
    first, second = load(values, cold, PANEL), load(values, hot, PANEL)
    store(values, cold, where(taken, second, first))
    store(values, hot, where(taken, first, second))


@kernel
def _exchange(
    model: Model,
    chains: _Chains,
    temperatures: Temperatures,
    swaps: Array,
    work: _Work,
    strip: _Strip,
    chosen: _Chosen,
) -> None:
    """Step chains whose replicas are in adjacent panels."""
    (codes, gaps), n_replicas = (chains.codes, chains.gaps), len(temperatures.betas)
    number = temperatures.first * n_replicas
    _note_all(model, chains, strip, chosen)
    if n_replicas > 1:
        _sweep(model, chains, (temperatures.key, ZERO - 1, number), work, strip, chosen)
    for step in range(temperatures.steps[0], temperatures.steps[1]):
        _sweep(model, chains, (temperatures.key, step, number), work, strip, chosen)
        for cold in range(len(codes)):
            replica, hot = cold % n_replicas, cold + 1
            if (replica + step) % 2 or replica + 1 == n_replicas:
                continue
            gain = load(gaps, (hot, 0), PANEL) - load(gaps, (cold, 0), PANEL)
            uniform = uniforms(temperatures.key, step, codes.shape[1], number + PANEL * cold, gaps)
            taken = uniform < exp((chains.betas[cold] - chains.betas[hot]) * gain)
            _swap(gaps, (cold, ZERO), (hot, ZERO), taken)
            for site in range(codes.shape[1]):
                _swap(codes, (cold, site, ZERO), (hot, site, ZERO), taken)
                _note(model, chains, cold, site, strip, chosen)
                _note(model, chains, hot, site, strip, chosen)
            if replica == 0:
                add_to(swaps, cold // n_replicas * PANEL, where(taken, full(swaps, 1, PANEL), 0))


def _in_panels(values: Array, dtype: type[np.generic]) -> Array:
    """Turn (chains, temperatures, sites) into (panels, sites, lanes), with zeros for padding."""
    count, n_replicas, n_sites = values.shape
    out = layout.empty(layout.padded(count) // PANEL * n_replicas * n_sites, PANEL, dtype)
    out = out.reshape(-1, n_replicas, n_sites, PANEL)
    out[-1] = 0
    for panel, top in zip(out, range(0, count, PANEL), strict=True):
        panel[..., : count - top] = values[top : top + PANEL].transpose(1, 2, 0)
    return out.reshape(-1, n_sites, PANEL)


def _from_panels(panels: Array, out: Array) -> None:
    for top, panel in enumerate(panels.reshape(-1, *out.shape[1:], PANEL)):
        part = out[PANEL * top : PANEL * (top + 1)]
        part[:] = panel.transpose(2, 0, 1)[: len(part)]


def _prepare(
    model: Model, codes: Array, free: Array, bases: Array, labels: Array, *, has_gaps: bool
) -> tuple[_Chains, tuple[_Work, _Strip, _Chosen]]:
    """Lay out codes of shape (chains, temperatures, sites), and each chain's base."""
    panels, n_octets = _in_panels(codes, np.uint16), model.lookups.octets[-1]
    count, height = len(panels), layout.padded(int(np.diff(model.starts).max()) + 3, 16)
    labels = np.append(labels, labels[-1:].repeat(-len(labels) % PANEL)).astype(np.uint32)
    labels = labels.reshape(-1, PANEL).repeat(codes.shape[1], axis=0)
    chains = _Chains(
        panels,
        _in_panels(free, np.uint8),
        labels,
        np.stack([labels.min(axis=1), labels.max(axis=1)], axis=1).astype(int),
        layout.read_only(bases, np.float32),
        np.empty(count, np.float32),
        layout.empty(count * has_gaps, PANEL, np.float64),
    )
    work = _Work(layout.zeros(height, PANEL, np.float32), layout.zeros(height, PANEL, np.float32))
    if len(model.lookups.quads) == 1:
        strip = strips.allocate(PANEL * count - -len(codes) % PANEL, model.starts)
        return chains, (work, strip, None)
    chosen = layout.empty(count * n_octets, PANEL, np.uint16).reshape(count, n_octets, PANEL)
    return chains, (work, None, chosen)


def potts_path(model: Model, codes: Array, free: Array, path: Path) -> Array:
    """Sweep the ``free`` sites of some rows of codes in place, and return their log-weights.

    `PANEL` divides the first chain's number.
    """
    unreplicated, moves = (codes[:, None], free[:, None]), bool(np.ptp(path.betas))
    chains, work = _prepare(model, *unreplicated, path.bases, path.labels, has_gaps=moves)
    log_weights = np.zeros(layout.padded(len(codes)))
    _path(model, chains, path.betas, (path.key, path.first), log_weights, *work)
    _from_panels(chains.codes, codes[:, None])
    return log_weights[: len(codes)]


def potts_exchange(model: Model, codes: Array, temperatures: Temperatures) -> Array:
    """Step (chains, temperatures, sites) in place, and count the coldest pairs' exchanges.

    `PANEL` divides the first chain's number.
    """
    free, labels = np.broadcast_to(True, codes.shape), np.zeros(len(codes), int)
    tempered, swaps = len(temperatures.betas) > 1, np.zeros(layout.padded(len(codes)))
    chains, work = _prepare(model, codes, free, temperatures.base[None], labels, has_gaps=tempered)
    chains.betas[:] = np.resize(temperatures.betas, len(chains.betas))
    _exchange(model, chains, temperatures, swaps, *work)
    _from_panels(chains.codes, codes)
    return swaps[: len(codes)]
