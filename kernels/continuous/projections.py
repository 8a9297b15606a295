"""Densities of real rows: log p(z) = b.z - s.z**2 / 2 + the sum over j of g(w_j.z + c_j) - log Z.

A Gaussian RBM and a product of experts differ only in the potential g. Rows are taken in tiles
that stay in cache from the first product to the last. A vector's lanes are a tile's rows, so no
number of features or projections is too small to fill it.
"""

import math
from typing import NamedTuple

from numpy.typing import DTypeLike

from ..jit import inline, kernel, subroutine
from ..layout import Array, zeros
from ..maths.dense import add_dense_product, transpose
from ..maths.functions import exp_or_zero, log, log1p, maximum
from ..maths.normal import normals
from ..maths.philox import bernoulli, uniforms
from ..maths.simd import (
    LANES,
    PANEL,
    TWO_REGISTERS,
    add_to,
    full,
    load,
    load_before,
    store,
    total,
    where,
)
from ..maths.vector import Lanes

# g(u) / gain: 2 log cosh(u / 2), log(1 + u ** 2), |u|, and the first less u ** 2 / 4.
LOG_COSH, LOG_QUADRATIC, ABSOLUTE, FLAT_TOP = 0, 1, 2, 3
TILE = PANEL
_LOG_4 = math.log(4)


class Projections(NamedTuple):
    """The parameters, unpadded. The real ones have one dtype."""

    shapes: Array  # of each projection's g, as int8
    gains: Array
    weights: Array  # projections by features
    offsets: Array
    linear: Array  # b
    stiffness: Array  # s
    norms: Array  # each projection's sum of squared weights


class Work(NamedTuple):
    """One tile. Features are padded with zeros to `TWO_REGISTERS`."""

    rows: Array  # rows by features
    columns: Array  # its transpose
    scores: Array  # features by rows
    turned: Array  # its transpose
    slopes: Array  # projections by rows, as are the next two: g'
    bends: Array  # g''
    fields: Array  # u, and later a derivative


class Run(NamedTuple):
    """Some Gibbs steps."""

    key: int
    start: int
    stop: int
    first: int  # the first chain's number
    hops: bool  # whether each step also sweeps the hidden units with z integrated out


# By weight, offset, b and s, with features padded as in `Work`; then by each projection's norm.
Gradients = tuple[Array, Array, Array, Array, Array]


def new_work(n_projections: int, width: int, dtype: DTypeLike) -> Work:
    """Allocate a tile."""
    rows, turned = zeros(2 * TILE, width, dtype, TWO_REGISTERS).reshape(2, TILE, -1)
    columns, scores = zeros(2 * rows.shape[1], TILE, dtype).reshape(2, -1, TILE)
    by_projection = zeros(3 * n_projections, TILE, dtype).reshape(3, -1, TILE)
    return Work(rows, columns, scores, turned, *by_projection)


@inline
def potential(shape: int, u: Lanes) -> Lanes:
    """Return g / gain."""
    size = maximum(u, -u)
    if shape == LOG_QUADRATIC:
        return log(1 + u * u)
    if shape == ABSOLUTE:
        return size
    log_cosh = size + 2 * log1p(exp_or_zero(-size)) - _LOG_4
    return log_cosh if shape == LOG_COSH else log_cosh - 0.25 * u * u


@inline
def potential_derivatives(shape: int, gain: float, u: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the first three derivatives of g."""
    if shape in (LOG_COSH, FLAT_TOP):
        small = exp_or_zero(-maximum(u, -u))
        large = 1 / (1 + small)
        tanh = where(u < 0, small - 1, 1 - small) * large
        bend = small * large * (large * (gain + gain))
        if shape == FLAT_TOP:
            return gain * (tanh - 0.5 * u), bend - gain * full(u, 0.5, LANES), -tanh * bend
        return gain * tanh, bend, -tanh * bend
    if shape == LOG_QUADRATIC:
        share = 1 / (1 + u * u)
        twice = share * (gain + gain)
        return u * twice, twice * (2 * share - 1), u * twice * share * (2 - 8 * share)
    zero = full(u, 0, LANES)
    return where(u > 0, gain, where(u < 0, -gain, zero)), zero, zero


@subroutine
def read_tile(rows: Array, top: int, tile: Array) -> None:
    """Copy a tile's rows. Past the last row it repeats that one."""
    width = rows.shape[1]
    for n in range(TILE):
        row = min(top + n, len(rows) - 1)
        for i in range(0, width, LANES):
            store(tile, (n, i), load_before(rows, (row, i), width, LANES))


@subroutine
def _find_fields(projections: Projections, work: Work) -> None:
    for j in range(len(work.fields)):
        store(work.fields, (j, 0), full(work.fields, projections.offsets[j], TILE))
    add_dense_product(
        projections.weights, work.columns[: len(projections.linear)], work.fields, TILE
    )


@subroutine
def _start(projections: Projections, rows: Array, top: int, work: Work) -> None:
    read_tile(rows, top, work.rows)
    transpose(work.rows, TILE, rows.shape[1], work.columns)
    _find_fields(projections, work)


@subroutine
def _differentiate(projections: Projections, work: Work, laplacians: Array) -> None:
    """From the fields, find the scores and the potentials' Laplacian; leave g''' there."""
    shapes, gains, width = projections.shapes, projections.gains, len(projections.linear)
    for n in range(0, TILE, LANES):
        sums = full(laplacians, 0, LANES)
        for j in range(len(work.fields)):
            u = load(work.fields, (j, n), LANES)
            slope, bend, third = potential_derivatives(shapes[j], gains[j], u)
            store(work.slopes, (j, n), slope)
            store(work.bends, (j, n), bend)
            store(work.fields, (j, n), third)
            sums += projections.norms[j] * bend
        store(laplacians, n, sums)
    for i in range(width):
        pull = projections.stiffness[i] * load(work.columns, (i, 0), TILE)
        store(work.scores, (i, 0), projections.linear[i] - pull)
    add_dense_product(projections.weights.T, work.slopes, work.scores[:width], TILE)


@kernel
def energies(projections: Projections, rows: Array, work: Work, slopes: Array, out: Array) -> None:
    """Write each row's energy, and keep g' in ``slopes`` for `add_energy_gradient`.

    Here and below, arrays with a value for each row are padded to whole tiles.
    """
    shapes, gains, count = projections.shapes, projections.gains, len(projections.offsets)
    for top in range(0, len(rows), TILE):
        _start(projections, rows, top, work)
        kept = slopes[top // TILE * count :]
        for n in range(0, TILE, LANES):
            sums = full(out, 0, LANES)
            for j in range(count):
                u = load(work.fields, (j, n), LANES)
                shape, gain = shapes[j], gains[j]
                value, slope = potential(shape, u), potential_derivatives(shape, gain, u)[0]
                sums -= gain * value
                store(kept, (j, n), slope)
            for i in range(rows.shape[1]):
                z = load(work.columns, (i, n), LANES)
                sums += z * (0.5 * z * projections.stiffness[i] - projections.linear[i])
            store(out, top + n, sums)


@kernel
def add_energy_gradient(
    rows: Array, weights: Array, slopes: Array, work: Work, gradients: Gradients
) -> None:
    """Add the gradient of the weighted sum of energies."""
    by_weight, by_offset, by_linear, by_stiffness, _ = gradients
    for top in range(0, len(rows), TILE):
        read_tile(rows, top, work.rows)
        kept, shares = slopes[top // TILE * len(by_offset) :], -load(weights, top, TILE)
        for j in range(len(by_offset)):
            by_field = shares * load(kept, (j, 0), TILE)
            store(work.fields, (j, 0), by_field)
            by_offset[j] += total(by_field)
        add_dense_product(work.fields, work.rows, by_weight, rows.shape[1])
        for i in range(0, rows.shape[1], LANES):
            first = second = full(weights, 0, LANES)
            for n in range(TILE):
                z = load(work.rows, (n, i), LANES)
                first, second = first + weights[top + n] * z, second + weights[top + n] * z * z
            add_to(by_linear, i, -first)
            add_to(by_stiffness, i, 0.5 * second)


@kernel
def derivatives(
    projections: Projections, rows: Array, work: Work, scores: Array, laplacians: Array
) -> None:
    """Write each row's gradient of log p, and its Laplacian without the constant -sum(s)."""
    for top in range(0, len(rows), TILE):
        _start(projections, rows, top, work)
        _differentiate(projections, work, laplacians[top:])
        transpose(work.scores, rows.shape[1], TILE, scores[top : top + TILE])


@kernel
def add_score_matching(
    projections: Projections,
    rows: Array,
    weights: Array,
    work: Work,
    losses: Array,
    gradients: Gradients,
) -> None:
    """Write each row's loss, without the constant -sum(s), and add the weighted sum's gradient.

    With r the weighted score, a field's derivative is g'' w.r + weight g''' |w|**2. The weights get
    that times z, and g' times r.
    """
    by_weight, by_offset, by_linear, by_stiffness, by_norm = gradients
    width = rows.shape[1]
    for top in range(0, len(rows), TILE):
        _start(projections, rows, top, work)
        _differentiate(projections, work, losses[top:])
        shares, squares = load(weights, top, TILE), full(losses, 0, TILE)
        for i in range(width):
            score = load(work.scores, (i, 0), TILE)
            squares, score = squares + score * score, shares * score
            store(work.scores, (i, 0), score)
            by_linear[i] += total(score)
            by_stiffness[i] -= total(score * load(work.columns, (i, 0), TILE))
        add_to(losses, top, 0.5 * squares)
        transpose(work.scores, width, TILE, work.turned)
        add_dense_product(work.slopes, work.turned, by_weight, width)
        for j in range(len(by_offset)):
            store(work.slopes, (j, 0), full(losses, 0, TILE))
        add_dense_product(projections.weights, work.scores[:width], work.slopes, TILE)
        for j in range(len(by_offset)):
            bend, third = load(work.bends, (j, 0), TILE), load(work.fields, (j, 0), TILE)
            by_field = (
                bend * load(work.slopes, (j, 0), TILE) + shares * third * projections.norms[j]
            )
            store(work.fields, (j, 0), by_field)
            by_offset[j] += total(by_field)
            by_norm[j] += total(shares * bend)
        add_dense_product(work.fields, work.rows, by_weight, width)


@subroutine
def _hop(projections: Projections, work: Work, key: int, step: int, first: int) -> None:
    """Redraw each h in turn with z integrated out. ``work.columns`` holds b + the sum of h w."""
    weights, pulls = projections.weights, work.columns
    for j in range(len(weights)):
        old, field = load(work.fields, (j, 0), TILE), full(pulls, projections.offsets[j], TILE)
        for i in range(weights.shape[1]):
            others = load(pulls, (i, 0), TILE) - weights[j, i] * old
            field += weights[j, i] / projections.stiffness[i] * others
        change = bernoulli(field, uniforms(key, step, j, first, pulls)) - 0.5 - old
        for i in range(weights.shape[1]):
            add_to(pulls, (i, 0), weights[j, i] * change)


@kernel
def gibbs_steps(projections: Projections, rows: Array, work: Work, run: Run, out: Array) -> None:
    """Run a Gaussian RBM's chains.

    2 cosh(u / 2) is the sum of exp(h u) over h = -1/2 and 1/2, and z is normal given every h.
    """
    width = rows.shape[1]
    for top in range(0, len(rows), TILE):
        read_tile(rows, top, work.rows)
        transpose(work.rows, TILE, width, work.columns)
        first = run.first + top
        for step in range(3 * run.start, 3 * run.stop, 3):
            _find_fields(projections, work)
            for j in range(len(work.fields)):
                uniform = uniforms(run.key, step, j, first, out)
                on = bernoulli(load(work.fields, (j, 0), TILE), uniform)
                store(work.fields, (j, 0), on - 0.5)
            for i in range(width):
                store(work.columns, (i, 0), full(out, projections.linear[i], TILE))
            add_dense_product(projections.weights.T, work.fields, work.columns[:width], TILE)
            if run.hops:
                _hop(projections, work, run.key, step + 1, first)
            for i in range(width):
                noise = math.sqrt(projections.stiffness[i]) * normals(
                    run.key, step + 2, i, first, out
                )
                pull = load(work.columns, (i, 0), TILE) + noise
                store(work.columns, (i, 0), pull / projections.stiffness[i])
        transpose(work.columns, width, TILE, out[top : top + TILE])
