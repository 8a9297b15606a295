"""Fitting an Ising model: the method asked for, and then SML if the fit has to be sound."""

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

_AUTO_STEPS = 2000
_AUTO_RATE = 0.1
_SML_STEPS = 100  # in an epoch
_SML_EPOCHS = 20, 4  # from independent bits, and from pseudolikelihood's fit
_SML_CHAINS = 512, 256  # while they mix, and once they do not
_FEW_ROWS = 150  # to cluster, where the fit itself has no use for the clusters
_POLISHING = 0.5  # of the usual rate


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
    joint: Array  # each edge's rate of being on together
    penalty: Penalty


def ising_problem(
    table: Table, given: Rows, levels: Levels, graph: Graph, l2: float, l1: float, job: Job
) -> Problem[IsingSolution]:
    """Return the problem of fitting an Ising model on a graph to some rows of bits."""
    subsets = read_subsets(table, job)

    def run(solver: str, job: Job) -> Fit[IsingSolution]:
        rows = given.merged() if solver == "lbfgs" else given
        data = BinaryData(table, given, levels, rows.means(), subsets)
        return _fit(
            data, rows, graph, Penalty(l2 / rows.total_weight, l1 / rows.total_weight), solver, job
        )

    names = ["moments"] if job.is_tempered else ["lbfgs", "minibatch"]
    solvers = {name: partial(run, name) for name in names}
    return Problem(given, solvers, partial(can_hold_noise, given))


def _fit(
    data: BinaryData, rows: Rows, graph: Graph, penalty: Penalty, solver: str, job: Job
) -> Fit[IsingSolution]:
    table, sample, get = data.table, some_rows(rows), job.device.get
    centres = cluster(sample if job.matches_moments else sample[:: 1 + len(sample) // _FEW_ROWS])
    marginals, varying = data.marginals, data.varying
    # Half a count is added to each side, in a form that holds for any total.
    fields = np.where(marginals > 0, 1, -1) * np.log1p(2 * rows.total_weight)
    couplings = np.zeros(len(graph.edges))
    fit = Fit((couplings, fields), job.method, "lbfgs" if solver == "lbfgs" else "minibatch", [0.0])
    if not varying.all():
        rows = replace(rows, columns=np.flatnonzero(varying))
        warn_constant(table, np.flatnonzero(~varying))
    if varying.any():
        family = IsingFamily(graph.within(varying, job.device), marginals[varying])
        solved = varying[graph.edges].all(axis=1)
        joint = family.pair_marginals(partial(PSEUDOLIKELIHOOD.mean, rows=rows, engine=job.engine))
        check_copies(table, graph.edges[solved], marginals, get(joint))
        part = _Varying(data, rows, family, joint, penalty)
        fit = _descend(part, solver, job)
        if job.matches_moments:
            fit = _sml(fit, part, sample[:, varying], centres[:, varying], job)
        couplings[solved], fields[varying] = map(get, fit.parameters)
    return fit.with_parameters(IsingSolution(couplings, fields, marginals, centres))


def _descend(part: _Varying, solver: str, job: Job) -> Fit[_Parameters]:
    """Run a method that reads the rows. SML on the moments begins where those methods do."""
    (data, rows, family, joint, penalty), objective = part, objective_for(part.data, job)
    if solver == "lbfgs":
        family = copy(family)
        family.precondition(joint, penalty.l2, objective.power)
        fit = by_lbfgs(objective, rows, Descent(family, family.start(), penalty), job)
    elif solver == "minibatch":
        descent, usual = Descent(family, family.start(), penalty), (_rate(family), _AUTO_STEPS)
        fit = by_rmsprop(objective, data, rows, descent, usual, job)
    else:
        fit = Fit(family.start(), job.method, "minibatch", [])
    return fit.with_parameters(family.parameters(fit.parameters))


def _rate(family: IsingFamily, pace: float = 1.0) -> float:
    return pace * _AUTO_RATE / max(1, 2 * len(family.scales) / len(family.means)) ** 0.5


def _sml(
    start: Fit[_Parameters], part: _Varying, sample: Array, centres: Array, job: Job
) -> Fit[_Parameters]:
    """Run SML on the rows' moments, unless it is ``"auto"``'s and the start is sound."""
    (_, rows, family, joint, penalty), auto, engine = part, job.auto, job.engine
    point = family.point(*start.parameters)
    free = (start.parameters[0] != 0) | (not (auto and penalty.l1))
    likelihood = Likelihood(family, joint, free, centres, rows.total_weight, penalty, engine)
    rng = job.repeatable_stream() if auto else job.stream()
    states = likelihood.misfits(point, rng) if auto else rng.permutation(sample)
    if states is None:
        return start
    wanted = job.chains(_SML_CHAINS, rows.width)
    schedule = job.schedule(_rate(family, _POLISHING if auto else 1.0), _SML_EPOCHS[auto])
    batches = -(-round(rows.total_weight) // job.batch_size)
    length = _SML_STEPS if isinstance(job.n_iter, str) else max(1, batches)
    epochs = likelihood.ascend(point, states, wanted, job.n_gibbs_steps, schedule, length, rng)

    def loss(point: Array) -> float:
        model = family.model(point, np.float32)
        return float(PSEUDOLIKELIHOOD.losses(model, Rows(sample), engine).mean())

    point, losses = watch(epochs, point, loss, schedule, replace(job, method="sml", name="SML"))
    point = likelihood.corrected(point, rng) if losses else point
    return Fit(family.parameters(point), "sml", "minibatch", losses)


def warn_constant(table: Table, columns: Array) -> None:
    """Name the columns that an Ising model leaves out."""
    names = table.listing(columns)
    warn(
        f"Some columns of X are constant: {names}. They get no couplings, and a field from their "
        "rate with half a count added to each side. Drop them to silence this warning."
    )


def check_copies(table: Table, edges: Array, means: Array, joint: Array) -> None:
    """Warn of pairs that always agree or always differ, given their rates of being on together."""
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
    """Return an Ising model's pseudolikelihood."""
    answered, total = data.weights @ ~data.missing, data.weights.sum()
    marginals = (data.weights @ (data.values.astype(bool) & ~data.missing) + 0.5) / (answered + 1)
    family = IsingFamily(graph.within(np.ones(len(marginals), bool), engine.device), marginals)
    penalty, points = Penalty(max(l2, LEAST_IMPUTATION_L2) / total), list[Array]()

    def step(rows: Rows, _missing: Array) -> IsingModel:
        mean = partial(PSEUDOLIKELIHOOD.mean, rows=rows.kept_on(engine.device), engine=engine)
        if not points:
            family.precondition(family.pair_marginals(mean), penalty.l2, PSEUDOLIKELIHOOD.power)
            points.append(family.start())
        descent = Descent(family, points.pop(), penalty)
        points.append(
            minimise(mean, descent, engine, IMPUTATION_STEPS, IMPUTATION_TOL, lambda _: None).point
        )
        return family.model(points[0], np.float32)

    return step
