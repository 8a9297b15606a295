"""Fitting a Gaussian: by a linear solve, Newton's method, the graphical lasso, or NCE."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from ...inputs.observed import IncompleteRows
from ...inputs.real import ROUNDING
from ...inputs.tables import Table
from ...ising.graphs import CompleteGraph, Graph
from ...kernels.layout import Array
from ...messages import warn
from ...methods.job import Fit, Job
from ...methods.optimisers import by_lbfgs
from ...methods.solve import Problem
from ...methods.table import DENOISING, objective_for
from ...networks.ebic import Evidence
from ...networks.redundancy import check_collinearity
from ...optim.full_batch import Descent, Penalty
from ...runtime.rows import Rows
from ..fit import RealData
from ..moments import Frame, Moments
from . import newton, score_matching
from .distribution import GaussianDistribution
from .em import expected
from .graphical_lasso import GraphicalLasso
from .model import GaussianFamily

# The graphical lasso stops at this share of tol, since a sweep's change understates its error.
_SWEEP_TOL = 1e-2
# Up to this mean degree of a graph, score matching is a cheap first guess.
_GUESSED_DEGREE = 16
# With too few rows, a standardised precision that grows past this is taken to have no optimum.
_MAX_WIDE_PRECISION = 1e5


class Terms(NamedTuple):
    """The edges that may exist, or None for all, and the penalties that were asked for."""

    edges: Array | None
    l2: float
    l1: float | str
    gamma: float


class GaussianSolution(NamedTuple):
    """A fitted Gaussian in the data's units, and the ``l1`` that was used."""

    location: Array
    precision: Array
    l1: float = 0.0


def gaussian_problem(
    table: Table, given: Rows | IncompleteRows, terms: Terms, noise_std: Any, job: Job
) -> tuple[Problem[GaussianSolution], Array]:
    """Return the problem of fitting a Gaussian, and each column's ``noise_std``."""
    if isinstance(given, IncompleteRows):
        rows, moments = _by_em(table, given, terms, job)
    else:
        rows = given.counted()
        moments = Moments(rows)
        if terms.l1 and not moments.constant.any():
            check_collinearity(table, rows, correlation=moments.correlation)
    data = RealData.of(table, rows, moments, noise_std, singular=bool(terms.l2 or terms.l1))
    if terms.l1:
        pairs = given.pair_counts() if isinstance(given, IncompleteRows) else None
        return Problem(rows, {"glasso": partial(_sparse, data, terms, pairs)}), data.noise_std

    solvers = {"direct": _direct, "newton": _newton, "lbfgs": _iterative}
    penalty = data.penalty(terms.l2)
    bound = {name: partial(solver, data, terms.edges, penalty) for name, solver in solvers.items()}
    return Problem(rows, bound), data.noise_std


def _by_em(table: Table, data: IncompleteRows, terms: Terms, job: Job) -> tuple[Rows, Moments]:
    """Return stand-in rows, and the moments that the complete rows are expected to have."""
    stand_in = Moments(Rows(data.values, data.weights))
    stand_in.check(table, singular=True)
    if not terms.l2:
        check_collinearity(table, data, is_sparse=bool(terms.l1))
    n_rows, width = data.weights.sum(), len(stand_in.mean)
    precision = np.eye(width)
    pairs = CompleteGraph(width).edges if terms.edges is None else terms.edges
    # With so few complete rows, the likelihood grows without bound along a plane through them.
    is_bounded = (~data.missing.any(axis=1)).sum() > width and not stand_in.flat.any()

    def precision_for(correlation: Array) -> Array:
        nonlocal precision
        if terms.l1 or not is_bounded:
            correlation = (n_rows * correlation + np.eye(width)) / (n_rows + 1)
        if terms.edges is None and not terms.l2:
            return np.linalg.inv(correlation)
        l2 = terms.l2 / n_rows
        precision, _ = newton.maximise(correlation, l2, pairs, guess=precision, most=1 / ROUNDING)
        return precision

    with _determined():
        found = expected(data, precision_for, job.stream() if job.method == "nce" else None)
    return found.rows, Moments.known(found.rows, found.mean, found.covariance)


def _sparse(
    data: RealData, terms: Terms, pair_counts: Array | None, job: Job
) -> Fit[GaussianSolution]:
    width, n_rows = data.rows.width, data.rows.total_weight
    penalty_factor, n_known = np.ones((width, width)), n_rows
    if pair_counts is not None and terms.l1 == "ebic":
        counts, penalty_factor = Evidence.of(pair_counts, n_rows)
        n_known = counts.max()
        penalty_factor = penalty_factor * np.sqrt(n_known / counts)[:, None]
        penalty_factor = np.maximum(penalty_factor, penalty_factor.T)  # they differ by rounding
    if terms.edges is not None:
        allowed = Graph(width, terms.edges).to_sparse(np.ones(len(terms.edges)))
        penalty_factor[allowed.toarray() == 0] = np.inf
    tol = max(_SWEEP_TOL * job.tol, ROUNDING)
    solver = GraphicalLasso(data.moments.correlation, penalty_factor, job.max_iter, tol)
    if isinstance(terms.l1, str):
        best = solver.by_ebic(n_known, terms.gamma)
    else:
        best = solver.at(float(terms.l1) / n_rows)
    if best.residual > tol:
        warn(
            f"The graphical lasso stopped at max_iter={job.max_iter}. Raise it, or l1.",
            ConvergenceWarning,
        )
    parameters = _in_units(data.frame, np.zeros(width), best.precision)
    loss = best.loss + best.penalty * abs(np.triu(best.precision, 1)).sum()
    return Fit(parameters._replace(l1=n_rows * best.penalty), job.method, "glasso", [float(loss)])


@contextmanager
def _determined() -> Iterator[None]:
    """Turn a singular system's error into one that names the remedy."""
    try:
        yield
    except linalg.LinAlgError as error:
        raise ValueError(
            "The rows do not determine the precision: some columns that are linked are too "
            "nearly collinear. Pass more rows, use a sparser graph, or raise l2."
        ) from error


def _shrunk(correlation: Array, n_rows: float) -> Array:
    """Return a correlation matrix that has an inverse, from rows too few to give it one.

    This is oracle approximating shrinkage towards the identity (Chen and others, 2010).
    """
    width, squares = len(correlation), float((correlation**2).sum())
    share = min(1.0, (squares + width**2) / ((n_rows + 1) * (squares - width)))
    return (1 - share) * correlation + share * np.eye(width)


def _direct(
    data: RealData, edges: Array | None, penalty: Penalty, job: Job
) -> Fit[GaussianSolution]:
    """Match the scores of the standardised data."""
    moments, denoising = data.moments, job.method == DENOISING
    spectrum = None
    if job.auto and moments.is_wide and data.rows.total_weight <= data.rows.width:
        covariance = _shrunk(moments.correlation, data.rows.total_weight)
    else:
        if edges is None and not denoising:
            data.require_rank()
            spectrum = moments.spectrum
        covariance = moments.smoothed(data.noise_std if denoising else 0.0)
    with _determined():
        if edges is None:
            precision = score_matching.on_all_pairs(covariance, penalty.l2, spectrum)
        else:
            graph = Graph(len(covariance), edges)
            precision = score_matching.on_graph(covariance, penalty.l2, graph)
    parameters = _in_units(data.frame, np.zeros(len(precision)), precision)
    loss = score_matching.objective(precision, covariance, penalty.l2)
    return Fit(parameters, job.method, "direct", [loss])


def _likeliest(data: RealData, edges: Array | None, l2: float) -> tuple[Array, list[float]]:
    """Return the precision of the standardised data, and the objective after each step."""
    moments, width = data.moments, data.rows.width
    pairs = CompleteGraph(width).edges if edges is None else edges
    is_complete = 2 * len(pairs) == width * (width - 1)
    if is_complete and not l2:
        data.require_rank()
        variances, axes = moments.spectrum
        return axes / variances @ axes.T, [float(np.log(variances).sum() + width) / 2]
    guess = np.eye(width)
    if is_complete:
        variances, axes = moments.spectrum
        guess = newton.ridge_start(variances, axes, l2)
    elif len(pairs) <= _GUESSED_DEGREE * width / 2:
        with suppress(linalg.LinAlgError):
            guess = score_matching.on_graph(moments.correlation, l2, Graph(width, pairs))
    most = np.inf if l2 else _MAX_WIDE_PRECISION if moments.is_wide else 1 / ROUNDING
    with _determined():
        return newton.maximise(moments.correlation, l2, pairs, guess, most)


def _newton(
    data: RealData, edges: Array | None, penalty: Penalty, job: Job
) -> Fit[GaussianSolution]:
    precision, losses = _likeliest(data, edges, penalty.l2)
    parameters = _in_units(data.frame, np.zeros(len(precision)), precision)
    return Fit(parameters, job.method, "newton", losses)


def _iterative(
    data: RealData, edges: Array | None, penalty: Penalty, job: Job
) -> Fit[GaussianSolution]:
    width, device = data.rows.width, job.device
    if edges is None and not penalty.l2:  # only a free, unpenalised precision can be whitened
        data, start = data.whitened(), np.eye(width)
    else:
        start, _ = _likeliest(data, edges, penalty.l2)
    graph = CompleteGraph(width, device) if edges is None else Graph(width, edges, device)
    family = GaussianFamily(graph, penalty.l2)
    descent = Descent(family, family.point(start), penalty)
    fit = by_lbfgs(objective_for(data, job), data.inner, descent, job)
    precision, linear = map(device.get, family.parameters(fit.parameters))
    parameters = _in_units(data.frame, np.linalg.solve(precision, linear), precision)
    public = GaussianDistribution(parameters.location, parameters.precision, device)
    return data.in_own_units(fit, family, public, job.engine).with_parameters(parameters)


def _in_units(frame: Frame, location: Array, precision: Array) -> GaussianSolution:
    precision = frame.slopes(frame.slopes(precision).T)
    return GaussianSolution(frame.outward(location), (precision + precision.T) / 2)
