"""What a network's resamples say about each edge."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..data.rows import slices
from ..kernels.layout import Array
from .pairwise import edge_records

_DENSE_CELLS = 1 << 20


class Bootstrap(NamedTuple):
    """The result of `IsingLasso.bootstrap`."""

    edges: Array
    lower: Array
    upper: Array
    inclusion: Array
    n_degenerate: int


def as_row(couplings: Array) -> Any:
    """Return a network's upper triangle as one sparse row, so that memory follows its edges."""
    return sparse.csr_array(np.triu(couplings).reshape(1, -1))


def summarise(
    couplings: Array, resamples: list[Any], level: float, names: list[Any], n_degenerate: int
) -> Bootstrap:
    """Return percentile intervals and inclusion rates, given each resample from `as_row`."""
    draws = sparse.vstack(resamples, format="csc")
    seen = np.union1d(draws.nonzero()[1], np.flatnonzero(np.triu(couplings)))
    table = np.empty((3, len(seen)))
    for index in slices(len(seen), max(1, _DENSE_CELLS // len(resamples))):
        values = draws[:, seen[index]].toarray()
        table[:2, index] = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        table[2, index] = (values != 0).mean(axis=0)
    first, second = np.divmod(seen, len(couplings))
    matrices = np.zeros((3, *couplings.shape))
    matrices[:, first, second] = matrices[:, second, first] = table
    spread = dict(zip(("lower", "upper", "inclusion"), table, strict=True))
    edges = edge_records(names, first, second, couplings[first, second], **spread)
    lower, upper, inclusion = matrices
    return Bootstrap(edges, lower, upper, inclusion, n_degenerate)
