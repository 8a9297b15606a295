"""Fitting an Ising model: the method asked for, and then SML if the moments must match."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..energy.clusters import cluster, some_rows
from ..inputs.levels import Levels
from ..inputs.observed import IncompleteRows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..mcmc.stochastic_em import (
    IMPUTATION_STEPS,
    IMPUTATION_TOL,
    LEAST_IMPUTATION_L2,
    ImputationModel,
)
from ..messages import listing, warn
from ..methods.binary import BinaryData, can_hold_noise, read_subsets
from ..methods.job import Fit, Job
from ..methods.optimisers import by_lbfgs, by_rmsprop, watch
from ..methods.solve import Problem
from ..methods.table import objective_for
from ..objectives.bit_flips import PSEUDOLIKELIHOOD
from ..optim.full_batch import Descent, Penalty, minimise
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .family import IsingFamily
from .graphs import Graph
from .model import IsingModel
from .sml import Likelihood

_AUTO_STEPS = 2000  # A mini-batch fit takes this many steps by default.
_AUTO_LEARNING_RATE = 0.1  # It is divided by the square root of the graph's mean degree.
_SML_EPOCH_STEPS = 100
_SML_EPOCHS = 20
_SML_MIXING_CHAINS = 512
_SML_STUCK_CHAINS = 256  # Chains that do not mix are tempered, so each one costs more.
# SML takes fewer and shorter steps when it only polishes a pseudolikelihood fit.
_POLISHING_EPOCHS = 4
_POLISHING_RATE_FACTOR = 0.5
_FEW_ROWS = 150  # Only so many rows are clustered if the fit itself has no use for the clusters.


_Parameters = tuple[Array, Array]  # The couplings and the fields of the varying columns.


class IsingSolution(NamedTuple):
    """A fitted model in 0/1 coding, and the rows' marginals, overall and by cluster."""

    couplings: Array  # There is one for each edge of the graph.
    fields: Array
    marginals: Array
    centres: Array


class _Varying(NamedTuple):
    """The columns that are not constant, which are all that a solver sees."""

    data: BinaryData
    rows: Rows
    family: IsingFamily
    joint: Array  # These are the edges' pairwise marginals.
    penalty: Penalty


def ising_problem(
    table: Table, given: Rows, levels: Levels, graph: Graph, l2: float, l1: float, job: Job
) -> Problem[IsingSolution]:
    """Return the problem of fitting an Ising model on a graph to some rows of bits."""
    subsets = read_subsets(table, job)

    def run(solver: str, job: Job) -> Fit[IsingSolution]:
        rows = given.merged() if solver == "lbfgs" else given
        data = BinaryData(table, given, levels, rows.means(), subsets)
        penalty = Penalty(l2 / rows.total_weight, l1 / rows.total_weight)
        return _fit(data, rows, graph, penalty, solver, job)

    names = ["moments"] if job.is_tempered else ["lbfgs", "minibatch"]
    solvers = {name: partial(run, name) for name in names}
    return Problem(given, solvers, partial(can_hold_noise, given))


def _fit(
    data: BinaryData, rows: Rows, graph: Graph, penalty: Penalty, solver: str, job: Job
) -> Fit[IsingSolution]:
    sample = some_rows(rows)
    centres = cluster(sample if job.matches_moments else sample[:: 1 + len(sample) // _FEW_ROWS])
    marginals, varying = data.marginals, data.varying
    # Half a count is added to each side, in a form that holds for any total.
    fields = np.where(marginals > 0, 1, -1) * np.log1p(2 * rows.total_weight)
    couplings = np.zeros(len(graph.edges))
    fit = Fit((couplings, fields), job.method, "lbfgs" if solver == "lbfgs" else "minibatch", [0.0])
    if not varying.all():
        rows = replace(rows, columns=np.flatnonzero(varying))
        warn_constant(data.table, np.flatnonzero(~varying))
    if varying.any():
        family = IsingFamily(graph.within(varying, job.device), marginals[varying])
        solved = varying[graph.edges].all(axis=1)
        joint = family.pair_marginals(partial(PSEUDOLIKELIHOOD.mean, rows=rows, engine=job.engine))
        check_copies(data.table, graph.edges[solved], marginals, job.device.get(joint))
        part = _Varying(data, rows, family, joint, penalty)
        fit = _descend(part, solver, job)
        if job.matches_moments:
            fit = _sml(fit, part, sample[:, varying], centres[:, varying], job)
        couplings[solved], fields[varying] = map(job.device.get, fit.parameters)
    return fit.with_parameters(IsingSolution(couplings, fields, marginals, centres))


def _descend(part: _Varying, solver: str, job: Job) -> Fit[_Parameters]:
    """Minimise the method's loss on the rows. For SML on the moments, return independent bits."""
    data, rows, family, joint, penalty = part
    objective = objective_for(data, job)
    if solver == "lbfgs":
        family = copy(family)
        family.precondition(joint, penalty.l2, objective.power)
        fit = by_lbfgs(objective, rows, Descent(family, family.start(), penalty), job)
    elif solver == "minibatch":
        descent = Descent(family, family.start(), penalty)
        fit = by_rmsprop(objective, data, rows, descent, (_learning_rate(family), _AUTO_STEPS), job)
    else:
        fit = Fit(family.start(), job.method, "minibatch", [])
    return fit.with_parameters(family.parameters(fit.parameters))


def _learning_rate(family: IsingFamily, factor: float = 1.0) -> float:
    mean_degree = 2 * len(family.scales) / len(family.means)
    return factor * _AUTO_LEARNING_RATE / max(1, mean_degree) ** 0.5


def _sml(
    start: Fit[_Parameters], part: _Varying, sample: Array, centres: Array, job: Job
) -> Fit[_Parameters]:
    """Run SML on the rows' moments. ``"auto"`` keeps a start that already matches them."""
    _, rows, family, joint, penalty = part
    point = family.point(*start.parameters)
    free = (start.parameters[0] != 0) | (not (job.auto and penalty.l1))
    likelihood = Likelihood(family, joint, free, centres, rows.total_weight, penalty, job.engine)
    rng = job.repeatable_stream() if job.auto else job.stream()
    states = likelihood.misfits(point, rng) if job.auto else rng.permutation(sample)
    if states is None:
        return start
    wanted = job.chains((_SML_MIXING_CHAINS, _SML_STUCK_CHAINS), rows.width)
    if job.auto:
        schedule = job.schedule(_learning_rate(family, _POLISHING_RATE_FACTOR), _POLISHING_EPOCHS)
    else:
        schedule = job.schedule(_learning_rate(family), _SML_EPOCHS)
    n_batches = -(-round(rows.total_weight) // job.batch_size)
    n_steps = _SML_EPOCH_STEPS if isinstance(job.n_iter, str) else max(1, n_batches)
    epochs = likelihood.ascend(point, states, wanted, job.n_gibbs_steps, schedule, n_steps, rng)

    def loss(point: Array) -> float:
        model = family.model(point, np.float32)
        return float(PSEUDOLIKELIHOOD.losses(model, Rows(sample), job.engine).mean())

    point, losses = watch(epochs, point, loss, schedule, replace(job, method="sml", name="SML"))
    point = likelihood.corrected(point, rng) if losses else point
    return Fit(family.parameters(point), "sml", "minibatch", losses)


def warn_constant(table: Table, columns: Array) -> None:
    """Name the columns that an Ising model leaves out."""
    names = table.listing(columns)
    warn(
        f"Some columns of X are constant: {names}. They get no couplings, and a field from their "
        "mean with half a count added to each side. Drop them to silence this warning."
    )


def check_copies(table: Table, edges: Array, means: Array, joint: Array) -> None:
    """Warn of pairs that always agree or always differ, given their pairwise marginals."""
    first, second = means[edges.T]
    differ = first + second - 2 * joint
    copies = edges[np.minimum(differ, 1 - differ) < 1e-6]
    if len(copies):
        pairs = [f"{table.name(i)} and {table.name(j)}" for i, j in copies[:5]]
        warn(
            f"Some columns of X are duplicates or exact opposites: {listing(pairs, len(copies))}. "
            "Only the penalty limits such a pair's coupling. Drop one column of each pair."
        )


def ising_imputation_model(
    graph: Graph, l2: float, engine: Threads, data: IncompleteRows
) -> ImputationModel:
    """Return an imputation model that takes a few steps on pseudolikelihood at each call."""
    n_observed = data.weights @ ~data.missing
    marginals = (data.weights @ (data.values.astype(bool) & ~data.missing) + 0.5) / (n_observed + 1)
    family = IsingFamily(graph.within(np.ones(len(marginals), bool), engine.device), marginals)
    penalty = Penalty(max(l2, LEAST_IMPUTATION_L2) / data.weights.sum())
    point: Array | None = None

    def step(rows: Rows, _missing: Array) -> IsingModel:
        nonlocal point
        mean = partial(PSEUDOLIKELIHOOD.mean, rows=rows.kept_on(engine.device), engine=engine)
        if point is None:
            family.precondition(family.pair_marginals(mean), penalty.l2, PSEUDOLIKELIHOOD.power)
            point = family.start()
        descent = Descent(family, point, penalty)
        end = minimise(mean, descent, engine, IMPUTATION_STEPS, IMPUTATION_TOL, lambda _: None)
        point = end.point
        return family.model(point, np.float32)

    return step
