"""A network's centralities, their stability, and the comparison of two groups."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.arguments import PROPORTION, whole
from ..base.network import dense_network, stream_for
from ..inputs.frames import column_names
from ..inputs.labels import column_labels, require_same_columns
from ..inputs.tables import read_table
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from .groups import pooled
from .redundancy import refuse_correlations

_DROPPED = np.linspace(0.05, 0.75, 10)  # bootnet's shares of the rows
_CONFIDENCE = 0.95
_TIE = 1e-9  # by which rounding may part two equal statistics


class Stability(NamedTuple):
    """The result of `stability`."""

    strength: float
    expected_influence: float
    correlations: Array
    threshold: float


class Comparison(NamedTuple):
    """The result of `compare`."""

    p_strength: float
    p_structure: float
    p_edges: Array
    strength: float
    structure: float
    networks: Array
    permuted: Array


def _require_network(model: Any) -> None:
    if not hasattr(model, "_refits"):
        raise TypeError(
            f"model must be an IsingLasso, a MixedLasso, a GaussianMRF or an Ising, not {model!r}."
        )


def _indices(network: Array) -> dict[str, Array]:
    return {"strength": abs(network).sum(axis=1), "expected_influence": network.sum(axis=1)}


def _records(**columns: Array) -> Array:
    return np.rec.fromarrays(list(columns.values()), [(k, x.dtype) for k, x in columns.items()])


def centrality(model: Any, labels: Any = None) -> Array:
    """Return each column's strength and expected influence.

    Parameters
    ----------
    model : fitted estimator
        A network.
    labels : sequence, optional
        The columns' names. The default is the fitted table's, else their positions.

    Returns
    -------
    record array with the fields node, strength and expected_influence
        In the columns' order. Strength is the sum of the sizes of a column's edges, and expected
        influence is their sum with their signs. An edge with no sign counts as positive.
    """
    _require_network(model)
    network = dense_network(fitted := model._current_fit())
    names = np.fromiter(column_labels(fitted.labels, labels, len(network)), object)
    return _records(node=names, **_indices(network))


def _correlation(first: Array, second: Array) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def stability(
    model: Any, X: Any, n_resamples: int = 1000, random_state: Any = None, *, threshold: float = 0.7
) -> Stability:
    """Return how many rows can be dropped before the centralities change: bootnet's coefficient.

    It is the greatest of ten shares, from 5% to 75%, at which over 95% of the subsets give values
    that correlate above ``threshold`` with the whole table's. Epskamp, Borsboom and Fried (2018)
    ask for at least 0.25, and prefer more than 0.5.

    Parameters
    ----------
    model : estimator
        A network, fitted or not, which is left unchanged.
    X : table of shape (n_samples, n_features)
        Rows as for its ``fit``.
    n_resamples : int, default=1000
        Subsets in all, which are spread evenly over the shares.
    random_state : int, RandomState or Generator, optional
        A seed. The default is the model's ``random_state``.
    threshold : float, default=0.7
        The correlation to keep.

    Returns
    -------
    strength, expected_influence : float
        Each one's coefficient, which is 0 if no share passes.
    correlations : record array with the fields dropped, strength and expected_influence
        Each subset's share, and its two correlations.
    threshold : float
        As given.
    """
    _require_network(model)
    whole(len(_DROPPED)).check("n_resamples", n_resamples)
    PROPORTION.check("threshold", threshold)
    rng, dropped = stream_for(model, random_state), np.sort(np.resize(_DROPPED, n_resamples))
    with model._refits(X, None, may_merge=True) as fits:
        sizes = np.rint((1 - dropped) * fits.counts.sum()).astype(int)
        draws = [partial(lambda size: [fits.subsample(size, rng)], size) for size in sizes]
        found = [_indices(networks[0]) for networks in fits.each(draws, "stability")]
    correlations, coefficients = {}, []
    for name, original in _indices(fits.whole).items():
        correlations[name] = own = np.array([_correlation(x[name], original) for x in found])
        passed = [x for x in _DROPPED if (own[dropped == x] > threshold).mean() > _CONFIDENCE]
        coefficients.append(float(max(passed, default=0)))
    records = _records(dropped=dropped, **correlations)
    return Stability(coefficients[0], coefficients[1], records, threshold)


def _differences(networks: Array) -> tuple[float, float]:
    """Return two networks' difference in global strength, and their greatest in any edge."""
    return abs(np.diff(abs(networks).sum(axis=(1, 2)))[0]) / 2, abs(networks[0] - networks[1]).max()


def compare(
    model: Any, X: Any, Y: Any, n_permutations: int = 1000, random_state: Any = None
) -> Comparison:
    """Test whether two independent groups have one network, as NetworkComparisonTest does.

    The rows are dealt again and again into groups of the same sizes, and each is fitted. A p-value
    is the share of the deals, the true one included, whose difference is at least the true one's
    (van Borkulo and others, 2023). The groups' means may differ: real columns are standardised
    within each group, and the deals keep each group's marginals in the other columns.

    Parameters
    ----------
    model : estimator
        A network, fitted or not, which is left unchanged.
    X, Y : tables with the same columns
        Each group's rows, as for its ``fit``.
    n_permutations : int, default=1000
        How many times to deal them.
    random_state : int, RandomState or Generator, optional
        A seed. The default is the model's ``random_state``.

    Returns
    -------
    p_strength, p_structure : float
        The p-values of ``strength`` and ``structure``.
    p_edges : ndarray of shape (n_features, n_features)
        Each edge's p-value against the deals' greatest differences, and so corrected for all pairs.
    strength : float
        The difference in global strength, which is the sum of the edges' sizes.
    structure : float
        The greatest difference in any one edge.
    networks : ndarray of shape (2, n_features, n_features)
        The two groups' weights.
    permuted : record array with the fields strength and structure
        Each deal's differences.
    """
    _require_network(model)
    whole(1).check("n_permutations", n_permutations)
    tables = read_table(X), read_table(Y)
    shapes = [each.values.shape for each in tables]
    for each in tables:
        refuse_correlations(each)
    if shapes[0][1] != shapes[1][1]:
        raise ValueError(f"X has {shapes[0][1]} columns, and Y has {shapes[1][1]}.")
    require_same_columns(column_names(X), column_names(Y), "Y")
    # Rows that `sample` drew from the same seed would otherwise be dealt by their own values.
    rng = np.random.default_rng(new_key(stream_for(model, random_state)))
    pool = pooled(model, X, Y, shapes[0][0])
    with pool.model._refits(pool.X, None, may_merge=False) as fits:
        first = fits.counts * (np.arange(len(fits.counts)) < shapes[0][0])
        counted = np.flatnonzero(fits.counts)
        networks = np.array([fits.fit(each)[0] for each in (first, fits.counts - first)])

        def deal() -> list[Array]:
            """Draw the first group by Pareto sampling, which follows the odds at a fixed size."""
            some, keys = 0 * first, pool.log_odds[counted] + rng.logistic(size=len(counted))
            some[counted[np.argsort(-keys)[: int(first.sum())]]] = 1
            return [some, fits.counts - some]

        strengths, structures = np.transpose(
            [_differences(pair) for pair in fits.each([deal] * n_permutations, "compare")]
        )

    def p_value(permuted: Array, observed: Any) -> Any:
        below = np.searchsorted(np.sort(permuted), observed - _TIE)
        return 1 - below / (n_permutations + 1)

    strength, structure = map(float, _differences(networks))
    return Comparison(
        p_strength=float(p_value(strengths, strength)),
        p_structure=float(p_value(structures, structure)),
        p_edges=p_value(structures, abs(networks[0] - networks[1])),
        strength=strength,
        structure=structure,
        networks=networks,
        permuted=_records(strength=strengths, structure=structures),
    )
