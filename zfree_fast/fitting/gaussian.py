"""Fitting a Gaussian: by a linear solve, by Newton's method, or by NCE from the latter's fit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from scipy import linalg

from ..data.real import ROUNDING, Frame
from ..inference.densities import GaussianDistribution
from ..kernels.layout import Array
from ..models.gaussian import GaussianFamily
from ..models.graphs import CompleteGraph, Graph
from ..solvers import gaussian_likelihood, precision_matrix
from ..solvers.full_batch import Descent, Penalty
from .job import Fit, Job
from .methods import DENOISING, objective_for
from .optimisers import by_lbfgs
from .real import RealData
from .solve import Problem

_GUESSED_DEGREE = 16  # of a graph, up to which score matching is a cheap first guess
_MOST_IF_WIDE = 1e5  # of a standardised precision; few rows that imply more have no optimum


def gaussian_problem(data: RealData, edges: Array | None, l2: float) -> Problem:
    """Return the problem whose fit is a location and a precision, in the data's units."""
    arguments = data, edges, data.penalty(l2)
    solvers = {"direct": _direct, "newton": _newton, "lbfgs": _iterative}
    return Problem(data.rows, {name: partial(run, *arguments) for name, run in solvers.items()})


@contextmanager
def _determined() -> Iterator[None]:
    try:
        yield
    except linalg.LinAlgError as error:
        raise ValueError(
            "The rows do not determine the precision: some columns that are linked are too "
            "nearly collinear. Pass more rows, use a sparser graph, or raise l2."
        ) from error


def _direct(data: RealData, edges: Array | None, penalty: Penalty, job: Job) -> Fit:
    """Match the scores of the standardised data."""
    moments, denoising = data.moments, job.method == DENOISING
    if edges is None and not denoising:
        data.require_rank()
    covariance = moments.smoothed(data.noise_std if denoising else 0.0)
    with _determined():
        if edges is None:
            spectrum = None if denoising else moments.spectrum
            precision = precision_matrix.on_all_pairs(covariance, penalty.l2, spectrum)
        else:
            graph = Graph(len(covariance), edges)
            precision = precision_matrix.on_graph(covariance, penalty.l2, graph)
    parameters = _in_units(data.frame, np.zeros(len(precision)), precision)
    loss = precision_matrix.objective(precision, covariance, penalty.l2)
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
        guess = gaussian_likelihood.ridge_start(*moments.spectrum, l2)
    elif len(pairs) <= _GUESSED_DEGREE * width / 2:
        with suppress(linalg.LinAlgError):
            guess = precision_matrix.on_graph(moments.correlation, l2, Graph(width, pairs))
    most = np.inf if l2 else _MOST_IF_WIDE if moments.is_wide else 1 / ROUNDING
    with _determined():
        return gaussian_likelihood.maximise(moments.correlation, l2, pairs, guess, most)


def _newton(data: RealData, edges: Array | None, penalty: Penalty, job: Job) -> Fit:
    precision, losses = _likeliest(data, edges, penalty.l2)
    parameters = _in_units(data.frame, np.zeros(len(precision)), precision)
    return Fit(parameters, job.method, "newton", losses)


def _iterative(data: RealData, edges: Array | None, penalty: Penalty, job: Job) -> Fit:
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
    public = GaussianDistribution(*parameters, job.engine)
    return data.in_own_units(fit, family, public)._replace(parameters=parameters)


def _in_units(frame: Frame, location: Array, precision: Array) -> tuple[Array, Array]:
    precision = frame.slopes(frame.slopes(precision).T)
    return frame.outward(location), (precision + precision.T) / 2
