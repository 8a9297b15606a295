"""Ising kernels: bit flips on all pairs, sparse graphs, and Gibbs sweeps.

For the last two, lanes are rows of the data: ``spins`` is sites by rows, and work follows edges.
A graph is ``(indptr, neighbours, couplings)`` as in CSR, with each edge in both directions.
"""

from typing import Any

import numpy as np

from ..bits.links import apply_link
from ..jit import ZERO, inline, kernel
from ..layout import Array, empty, read_only, zeros
from ..maths.bit_products import (
    HEIGHT,
    SPARSE,
    add_bit_product,
    expand,
    new_words,
    pack_rows,
    transpose_words,
)
from ..maths.philox import bernoulli, uniforms
from ..maths.products import add_transposed_product, affine
from ..maths.simd import LANES, PANEL, full, load, scratch, store, total, widen
from ..maths.vector import Lanes
from .panels import Model, Panel, choose_sites, model_of, new_panel, sweep
from .symmetry import mirror

_TILE_ROWS = 128

Pair = tuple[Array, Array]
Adjacency = tuple[Array, ...]
Centring = tuple[Array, Array, Array]  # the scales of the couplings and the fields, and the means


@kernel
def _sparse_flips(
    link: int, parameters: Pair, rows: Pair, tiles: Pair, losses: Array, gradients: Pair
) -> None:
    """Write each row's bit-flip loss and add the gradients, through two tiles that stay in cache.

    ``rows`` are unpadded bits and their weights.
    """
    (couplings, fields), (bits, weights) = parameters, rows
    for top in range(0, len(bits), len(tiles[0])):
        states = tiles[0][: expand(bits[top : top + len(tiles[0])], tiles[0])]
        odds = tiles[1][: len(states)]
        affine(states, ZERO, couplings, fields, odds)
        apply_link(link, bits.shape[1], states, weights[top:], odds, losses[top:], gradients[1])
        add_transposed_product(states, ZERO, odds, gradients[0])


@kernel
def _dense_flips(
    link: int,
    parameters: Pair,
    rows: Pair,
    tiles: Pair,
    words: Pair,
    losses: Array,
    gradients: Pair,
) -> None:
    """Do the same by tables. The first tile may be short, and ``words`` are for the second."""
    (couplings, fields), (bits, weights), width = parameters, rows, rows[0].shape[1]
    for top in range(0, len(bits), len(tiles[1])):
        own = bits[top : top + len(tiles[1])]
        odds = tiles[1][: len(own)]
        pack_rows(own, width, words[0])
        transpose_words(words[0], len(own), words[1])
        for row in range(len(odds)):
            for column in range(0, odds.shape[1], PANEL):
                store(odds, (row, column), load(fields, column, PANEL))
        add_bit_product(words[0], couplings, odds, width)
        for row in range(0, len(own), len(tiles[0])):
            states = tiles[0][: expand(own[row : row + len(tiles[0])], tiles[0])]
            some, at = odds[row : row + len(states)], top + row
            apply_link(link, width, states, weights[at:], some, losses[at:], gradients[1])
        add_bit_product(words[1], odds, gradients[0], width)


def complete_flips(link: int, parameters: Pair, bits: Array, weights: Array) -> tuple[Array, Pair]:
    """Return each row's bit-flip loss, and the weighted sum's gradient by couplings and fields."""
    (n_rows, width), dtype = bits.shape, parameters[0].dtype
    rows, losses = (read_only(bits, np.uint8), weights.astype(dtype)), np.empty(n_rows)
    gradients = zeros(width, width, dtype), np.zeros(len(parameters[1]), dtype)
    if np.count_nonzero(some := rows[0][:: 1 + n_rows // 64]) < SPARSE * some.size:
        tiles = empty(_TILE_ROWS, width, dtype), empty(_TILE_ROWS, width, dtype)
        _sparse_flips(link, parameters, rows, tiles, losses, gradients)
    else:
        height = min(n_rows, HEIGHT)
        tiles = empty(LANES, width, dtype), empty(height, width, dtype)
        words = new_words(height, width), new_words(width, height)
        _dense_flips(link, parameters, rows, tiles, words, losses, gradients)
    return losses, gradients


def pattern(indptr: Array, neighbours: Array) -> tuple[Array, ...]:
    """Return an `Adjacency` without its couplings, given those arrays on the host."""
    return indptr, neighbours


def complete_adjacency(couplings: Array) -> Adjacency:
    """Return the `Adjacency` of a padded matrix."""
    size = len(couplings)
    neighbours = np.tile(np.arange(size, dtype=np.int32), size)
    return np.arange(size + 1) * size, neighbours, couplings[:, :size].flatten()


@kernel
def energies(states: Array, local_fields: Array, fields: Array, out: Array) -> None:
    """Write each row's energy. The local fields count each coupling twice, and each field once."""
    for row in range(len(states)):
        sums = full(out, 0, LANES)
        for column in range(0, states.shape[1], LANES):
            twice = load(local_fields, (row, column), LANES) + load(fields, column, LANES)
            sums += widen(load(states, (row, column), LANES) * twice)
        out[row] = -0.5 * total(sums)


@inline
def local_field(graph: Adjacency, fields: Array, spins: Array, site: int, column: int) -> Lanes:
    """Return one site's log-odds given the rest, in a panel of rows."""
    indptr, neighbours, couplings = graph
    field = full(spins, fields[site], PANEL)
    for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + 1])):
        field += couplings[entry] * load(spins, (neighbours[entry], column), PANEL)
    return field


@kernel
def graph_fields(graph: Adjacency, fields: Array, spins: Array, out: Array) -> None:
    """Do ``out = couplings @ spins + fields[:, None]``."""
    for site in range(len(fields)):
        for column in range(0, spins.shape[1], PANEL):
            store(out, (site, column), local_field(graph, fields, spins, site, column))


@kernel
def edge_sums(edges: Array, left: Array, right: Array, out: Array) -> None:
    """Write ``left[i] @ right[j] + left[j] @ right[i]`` for each edge (i, j)."""
    for edge in range(len(edges)):
        i, j = edges[edge, 0], edges[edge, 1]
        sums = full(left, 0, PANEL)
        for column in range(0, left.shape[1], PANEL):
            sums += load(left, (i, column), PANEL) * load(right, (j, column), PANEL)
            sums += load(left, (j, column), PANEL) * load(right, (i, column), PANEL)
        out[edge] = total(sums)


@kernel
def graph_sweeps(
    graph: Adjacency, fields: Array, spins: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Resample the sites in order, once for each step in ``range(*steps)``.

    The chains are numbered from ``first``, a multiple of `PANEL`.
    """
    for column in range(0, spins.shape[1], PANEL):
        for step in range(steps[0], steps[1]):
            for site in range(len(fields)):
                field = local_field(graph, fields, spins, site, column)
                uniform = uniforms(key, step, site, first + column, spins)
                store(spins, (site, column), bernoulli(field, uniform))


@kernel
def _complete_sweeps(
    model: Model, spins: Array, panel: Panel, key: int, steps: tuple[int, int], first: int
) -> None:
    """Sweep a copy of each panel, whose own rows may all fall in the same sets of the cache."""
    count, gaps = choose_sites(model, panel, ZERO == 0), scratch(np.float64, 2, PANEL)
    for column in range(0, spins.shape[1], PANEL):
        for site in range(count):
            store(panel.spins, (site, 0), load(spins, (site, column), PANEL))
        for step in range(steps[0], steps[1]):
            sweep(model, panel, count, 1.0, (key, step, ZERO, first + column), gaps)
        for site in range(count):
            store(spins, (site, column), load(panel.spins, (site, 0), PANEL))


def complete_sweeps(
    couplings: Array, fields: Array, spins: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Do `graph_sweeps` for a symmetric matrix of couplings with a zero diagonal."""
    fields = fields[: len(couplings)]
    _complete_sweeps(model_of(couplings, fields), spins, new_panel(fields), key, steps, first)


@kernel
def spread(edges: Array, values: Array, matrix: Array) -> None:
    """Write each edge's value to both sides of the diagonal of a matrix of zeros."""
    for edge in range(len(edges)):
        matrix[np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])] = values[edge]
    mirror(matrix)


@kernel
def tie(edges: Array, matrix: Array, out: Array) -> None:
    """Write ``matrix[i, j] + matrix[j, i]`` for each edge (i, j)."""
    for edge in range(len(edges)):
        i, j = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        out[edge] = matrix[i, j] + matrix[j, i]


def incidence(edges: Array, n_sites: int) -> Any:
    """Return the edges as `edge_products` and `uncentre` take them."""
    return edges


@kernel
def edge_products(edges: Any, values: Array, vector: Array, out: Array) -> None:
    """Write the symmetric matrix that has ``values`` on the edges, times ``vector``."""
    for k in range(len(out)):
        out[k] = 0
    site, own = np.uint32(0), 0.0  # A site's edges are adjacent, so its sum stays in a register.
    for edge in range(len(edges)):
        i, j = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        if i != site:
            out[site] += own
            site, own = i, 0.0
        own += values[edge] * vector[j]
        out[j] += values[edge] * vector[i]
    if len(edges):
        out[site] += own


@kernel
def uncentre(edges: Any, frame: Centring, point: Array, couplings: Array, fields: Array) -> None:
    """Write the parameters at a point, which is (couplings, fields + couplings @ means), scaled."""
    scales, field_scales, means = frame
    for edge in range(len(couplings)):
        couplings[edge] = scales[edge] * point[edge]
    edge_products(edges, couplings, means, fields)
    for site in range(len(fields)):
        fields[site] = field_scales[site] * point[len(couplings) + site] - fields[site]


@kernel
def centre_gradient(
    edges: Array, frame: Centring, by_edge: Array, by_field: Array, out: Array
) -> None:
    """Write the gradient by `uncentre`'s point."""
    scales, field_scales, means = frame
    for edge in range(len(edges)):
        i, j = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        shifted = by_field[i] * means[j] + by_field[j] * means[i]
        out[edge] = scales[edge] * (by_edge[edge] - shifted)
    for site in range(len(means)):
        out[len(edges) + site] = field_scales[site] * by_field[site]
