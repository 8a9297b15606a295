"""The pairs of sites that an Ising model couples: all of them, or a graph's edges."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from ..inputs.labels import square_by_label
from ..inputs.parameters import finite
from ..kernels.device import CPU, Device
from ..kernels.ising.couplings import Adjacency
from ..kernels.layout import Array


class Graph:
    """Sorted edges i < j. Anything known for each edge is a vector in that order.

    ``edges``, `adjacency` and `to_sparse` are for the host, and the rest is for ``device``.
    """

    def __init__(self, n_sites: int, edges: Array, device: Device = CPU) -> None:
        self.n_sites, self.edges = n_sites, np.ascontiguousarray(edges, np.int32)
        self.device, self.ends = device, device.put(self.edges)

    @cached_property
    def adjacency(self) -> tuple[Array, Array, Array]:
        """CSR's ``indptr`` and ``indices`` for both directions, and each entry's edge."""
        sites, neighbours = self.edges.T.ravel(), self.edges[:, ::-1].T.ravel()
        order = np.lexsort((neighbours, sites))
        indptr = np.searchsorted(sites[order], np.arange(self.n_sites + 1))
        return indptr, neighbours[order], order % max(1, len(self.edges))

    @cached_property
    def _pattern(self) -> tuple[tuple[Array, ...], Array]:
        indptr, neighbours, edge = self.adjacency
        return self.device.ising.pattern(indptr, neighbours), self.device.put(edge)

    def with_values(self, values: Array) -> Adjacency:
        """Return the kernels' form of the symmetric matrix with ``values`` on the edges."""
        pattern, edge = self._pattern
        return *pattern, values[edge]

    @cached_property
    def incidence(self) -> Any:
        """The edges, as the device's kernels take them for sums by site."""
        return self.device.ising.incidence(self.ends, self.n_sites)

    def times(self, values: Array, vector: Array) -> Array:
        """Return the symmetric matrix with ``values`` on the edges, times ``vector``."""
        out = self.device.xp.empty(self.n_sites)
        self.device.ising.edge_products(self.incidence, values, vector, out)
        return out

    def to_sparse(self, values: Array) -> Any:
        """Return the symmetric CSR matrix with ``values`` on the edges, including any zeros."""
        indptr, neighbours, edge = self.adjacency
        shape = self.n_sites, self.n_sites
        return sparse.csr_array((values[edge], neighbours, indptr), shape=shape, copy=True)

    def to_dense(self, values: Array, dtype: DTypeLike) -> Array:
        """Return the symmetric matrix with ``values`` on the edges, with its rows padded."""
        matrix = self.device.zeros(self.n_sites, self.n_sites, dtype)
        self.device.ising.spread(self.ends, values, matrix)
        return matrix

    def tie(self, matrix: Array) -> Array:
        """Return ``matrix[i, j] + matrix[j, i]`` for each edge."""
        values = self.device.xp.empty(len(self.edges))
        self.device.ising.tie(self.ends, matrix, values)
        return values

    @cached_property
    def _codes(self) -> Array:
        codes = self.edges.astype(np.int64) @ [self.n_sites, 1]
        return self.device.put(np.append(codes, self.n_sites**2))

    def find(self, first: Array, second: Array) -> Array:
        """Return each pair's edge, or the number of edges for a pair that has none."""
        codes = np.minimum(first, second) * self.n_sites + np.maximum(first, second)
        places = np.searchsorted(self._codes, codes)
        return np.where(self._codes[places] == codes, places, len(self.edges))

    def without(self, pairs: Array) -> "Graph":
        """Return this graph, which is on the host, less some of its edges."""
        if not len(pairs):
            return self
        return Graph(self.n_sites, np.delete(self.edges, self.find(*pairs.T), axis=0))

    def within(self, keep: Array, device: Device) -> "Graph":
        """Return the graph among the sites that a mask keeps, renumbered."""
        edges = self.edges[keep[self.edges].all(axis=1)]
        return Graph(int(keep.sum()), (np.cumsum(keep) - 1)[edges], device)


class CompleteGraph(Graph):
    """Every pair, for which dense kernels are faster."""

    def __init__(self, n_sites: int, device: Device = CPU) -> None:
        super().__init__(n_sites, np.column_stack(np.triu_indices(n_sites, 1)), device)

    def within(self, keep: Array, device: Device) -> "CompleteGraph":
        """Return the complete graph on the sites that a mask keeps."""
        return CompleteGraph(int(keep.sum()), device)


def stored_edges(matrix: Any) -> Array:
    """Return the pairs i < j at which a sparse matrix or its transpose stores a value, sorted."""
    entries, size = matrix.tocoo(), matrix.shape[0]
    low, high = np.minimum(entries.row, entries.col), np.maximum(entries.row, entries.col)
    codes = np.unique((low.astype(np.int64) * size + high)[low < high])
    return np.column_stack(np.divmod(codes, size)).astype(np.int32)


def read_graph(graph: Any, width: int, names: list[Any] | None) -> Array:
    """Return the edges of an adjacency matrix that is symmetric or fills one triangle."""
    graph = square_by_label(graph, names, "graph")
    matrix = sparse.csr_array(graph if sparse.issparse(graph) else finite(graph, "graph", 2) != 0)
    if matrix.shape != (width, width):
        raise ValueError(
            f"graph has shape {matrix.shape}, but X has {width} columns. "
            f"Pass a ({width}, {width}) adjacency matrix."
        )
    finite(matrix.data, "graph", 1)
    linked = matrix.copy() != 0
    upper, lower = sparse.triu(linked, 1, "csr"), sparse.triu(linked.T, 1, "csr")
    if upper.nnz and lower.nnz and (one_way := (upper != lower).tocoo()).nnz:
        raise ValueError(
            f"graph must be symmetric, but it links {one_way.row[0]} and {one_way.col[0]} in one "
            "direction only. Pass graph + graph.T to keep such edges."
        )
    return stored_edges(linked)
