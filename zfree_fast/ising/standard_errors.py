"""The sandwich for a fitted Ising model, around the columns that its fit left out."""

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from ..kernels.device import CPU
from ..kernels.layout import Array
from ..mcmc.distribution import Distribution
from ..runtime.memory import require_memory
from ..runtime.rows import Rows, to_bits
from ..runtime.threads import Threads
from . import sandwich
from .graphs import Graph

_MOST_ENUMERATED_BITS = 16  # A wider model is sampled.
_DRAWS_PER_PARAMETER = 50  # The inverse of a sample covariance is too large by one part in this.
_FEWEST_DRAWS = 50_000


def _draws(model: Distribution, size: int, engine: Threads) -> Rows:
    if model.width > _MOST_ENUMERATED_BITS:
        n_draws = max(_FEWEST_DRAWS, _DRAWS_PER_PARAMETER * size)
        return Rows(model.sampler(np.random.default_rng(0), engine)(n_draws))
    states = to_bits(np.arange(1 << model.width), model.width)
    return Rows(states, softmax(-engine.energies(model.exact, Rows(states))))


def _recoding(graph: Graph, is_spin: bool) -> sparse.csr_array:
    """Return the map from parameters in 0/1 coding to those that the model reports."""
    count, size = len(graph.edges), len(graph.edges) + graph.n_sites
    if not is_spin:
        return sparse.eye_array(size, format="csr")
    places = count + graph.edges.ravel(), np.arange(count).repeat(2)
    incidence = sparse.csr_array((np.full(2 * count, 0.25), places), (size, size))
    return incidence + sparse.diags_array(np.repeat([0.25, 0.5], [count, graph.n_sites]))


def require_room(graph: Graph) -> None:
    """Refuse a model whose Hessian would not fit."""
    size = len(graph.edges) + graph.n_sites
    n_bytes = 8 * sandwich.PEAK_MATRICES * size**2
    advice = "Use bootstrap, or a sparser graph."
    require_memory(n_bytes, f"The sandwich of {size:,} parameters", advice)


def sandwich_errors(
    model: Distribution,
    graph: Graph,
    rows: Rows,
    method: str,
    l2: float,
    engine: Threads,
    *,
    is_spin: bool,
) -> tuple[Array, Array]:
    """Return the errors of the edges' couplings and of the fields: NaN for a constant column."""
    marginals = rows.means()
    varying = (marginals > 0) & (marginals < 1)
    solved = varying[graph.edges].all(axis=1)
    among = graph.within(varying, CPU)
    count = len(among.edges)
    couplings, fields = model.terms
    errors = np.full(len(graph.edges) + len(varying), np.nan)
    if varying.any():
        own = Rows(rows.table, rows.weights, rows.decode, np.flatnonzero(varying))
        if method == "sml":
            draws = _draws(model, count + among.n_sites, engine)
            draws = Rows(draws.table[:, varying], draws.weights)
            hessian, gradients = sandwich.of_likelihood(among, draws, rows.total_weight)
        else:
            values = couplings[*graph.edges[solved].T] if count else np.empty(0)
            hessian, gradients = sandwich.of_bit_flips(
                among,
                values.astype(float),
                fields[varying],
                own,
                is_ratio=method == "ratio_matching",
            )
        hessian[np.diag_indices(count)] += l2
        try:
            found = sandwich.sandwich(hessian, gradients, own, _recoding(among, is_spin))
        except linalg.LinAlgError as error:
            raise ValueError(
                "These rows do not determine every coupling, or are not the ones that the model "
                "was fitted to. Pass those, or raise l2."
            ) from error
        errors[np.concatenate([solved, varying])] = found
    return errors[: len(graph.edges)], errors[len(graph.edges) :]
