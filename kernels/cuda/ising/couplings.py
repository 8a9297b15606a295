"""Ising kernels. ``spins`` is sites by rows, so neighbouring threads take neighbouring rows."""

from ...ising.couplings import Adjacency
from ...layout import Array
from ..arrays import xp
from ..bits.links import apply_link
from ..maths.functions import ONE, ZERO, sigmoid
from ..maths.philox import uniform
from ..maths.products import add_transposed_product, affine
from ..runtime import WARP, cuda, device_function, kernel, on_threads, on_warps, warp_sum


def complete_flips(
    link: int,
    parameters: tuple[Array, Array],
    bits: Array,
    weights: Array,
    tiles: tuple[Array, Array],
    losses: Array,
    gradients: tuple[Array, Array],
) -> None:
    """Write each row's bit-flip loss and add the gradients. The tiles must hold every row."""
    (states, odds), width = tiles, bits.shape[1]
    states[:, :width] = bits
    affine(states, 0, *parameters, odds)
    apply_link(link, width, states, weights, odds, losses, gradients[1])
    add_transposed_product(states, 0, odds, gradients[0])


def energies(states: Array, local_fields: Array, fields: Array, out: Array) -> None:
    """Write each row's energy. The local fields count each coupling twice, and each field once."""
    out[:] = -0.5 * (states * (local_fields + fields)).sum(axis=1, dtype=out.dtype)


@device_function
def _neighbours_pull(graph: Adjacency, spins: Array, site: int, column: int) -> float:
    indptr, neighbours, couplings = graph
    pull = ZERO
    for entry in range(indptr[site], indptr[site + 1]):
        pull += couplings[entry] * spins[neighbours[entry], column]
    return pull


@kernel
def _graph_fields(
    indptr: Array, neighbours: Array, couplings: Array, fields: Array, spins: Array, out: Array
) -> None:
    for cell in range(cuda.grid(1), len(fields) * spins.shape[1], cuda.gridsize(1)):
        site, column = cell // spins.shape[1], cell % spins.shape[1]
        pull = _neighbours_pull((indptr, neighbours, couplings), spins, site, column)
        out[site, column] = fields[site] + pull


def graph_fields(graph: Adjacency, fields: Array, spins: Array, out: Array) -> None:
    """Do ``out = couplings @ spins + fields[:, None]``."""
    on_threads(_graph_fields, len(fields) * spins.shape[1], *graph, fields, spins, out)


@kernel
def _edge_sums(edges: Array, left: Array, right: Array, out: Array) -> None:
    thread = cuda.grid(1)
    for edge in range(thread // WARP, len(edges), cuda.gridsize(1) // WARP):
        i, j, sums = edges[edge, 0], edges[edge, 1], ZERO
        for column in range(thread % WARP, left.shape[1], WARP):
            sums += left[i, column] * right[j, column] + left[j, column] * right[i, column]
        out[edge] = warp_sum(sums)


def edge_sums(edges: Array, left: Array, right: Array, out: Array) -> None:
    """Write ``left[i] @ right[j] + left[j] @ right[i]`` for each edge (i, j)."""
    on_warps(_edge_sums, len(edges), edges, left, right, out)


@kernel
def _graph_sweeps(
    indptr: Array,
    neighbours: Array,
    couplings: Array,
    fields: Array,
    spins: Array,
    key: int,
    steps: tuple[int, int],
    first: int,
) -> None:
    for chain in range(cuda.grid(1), spins.shape[1], cuda.gridsize(1)):
        for step in range(steps[0], steps[1]):
            for site in range(len(spins)):
                pull = _neighbours_pull((indptr, neighbours, couplings), spins, site, chain)
                on = uniform(key, step, site, first + chain) < sigmoid(fields[site] + pull)
                spins[site, chain] = ONE if on else ZERO


def graph_sweeps(
    graph: Adjacency, fields: Array, spins: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Resample the sites in order, once for each step in ``range(*steps)``: a thread a chain."""
    on_threads(_graph_sweeps, spins.shape[1], *graph, fields, spins, key, steps, first)


@kernel
def _complete_sweeps(
    couplings: Array, fields: Array, chains: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Give a warp to each chain. A site is read and written by one lane only, so none waits."""
    lane = cuda.grid(1) % WARP
    for chain in range(cuda.grid(1) // WARP, len(chains), cuda.gridsize(1) // WARP):
        for step in range(steps[0], steps[1]):
            for start in range(0, len(couplings), WARP):
                draw = uniform(key, step, start + lane, first + chain)
                for site in range(start, min(start + WARP, len(couplings))):
                    pull = ZERO
                    for other in range(lane, len(couplings), WARP):
                        pull += couplings[site, other] * chains[chain, other]
                    chance = sigmoid(fields[site] + warp_sum(pull))
                    if site == start + lane:
                        chains[chain, site] = ONE if draw < chance else ZERO


def complete_sweeps(
    couplings: Array, fields: Array, spins: Array, key: int, steps: tuple[int, int], first: int
) -> None:
    """Do `graph_sweeps` for a symmetric matrix of couplings with a zero diagonal."""
    chains = xp.ascontiguousarray(spins.T)
    on_warps(_complete_sweeps, len(chains), couplings, fields, chains, key, steps, first)
    spins[:] = chains.T


def spread(edges: Array, values: Array, matrix: Array) -> None:
    """Write each edge's value to both sides of a matrix's diagonal."""
    i, j = edges[:, 0], edges[:, 1]
    matrix[i, j] = matrix[j, i] = values.astype(matrix.dtype)


def tie(edges: Array, matrix: Array, out: Array) -> None:
    """Write ``matrix[i, j] + matrix[j, i]`` for each edge (i, j)."""
    i, j = edges[:, 0], edges[:, 1]
    out[:] = matrix[i, j] + matrix[j, i]


@kernel
def _edge_products(edges: Array, values: Array, vector: Array, out: Array) -> None:
    for edge in range(cuda.grid(1), len(edges), cuda.gridsize(1)):
        i, j = edges[edge, 0], edges[edge, 1]
        cuda.atomic.add(out, i, values[edge] * vector[j])
        cuda.atomic.add(out, j, values[edge] * vector[i])


def edge_products(edges: Array, values: Array, vector: Array, out: Array) -> None:
    """Add to ``out`` the symmetric matrix that has ``values`` on the edges, times ``vector``.

    This is the one use of atomics: float64 sums, whose last bits depend on the order of arrival.
    """
    on_threads(_edge_products, len(edges), edges, values, vector, out)
