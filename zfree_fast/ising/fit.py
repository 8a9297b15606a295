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
from ..mcmc.correction import Check
from ..mcmc.gaps import Summary
from ..mcmc.missing.stochastic_em import (
    IMPUTATION_STEPS,
    IMPUTATION_TOL,
    LEAST_IMPUTATION_L2,
    ImputationModel,
)
from ..mcmc.settings import Settings
from ..mcmc.tempering import Replicas
from ..mcmc.trainer import Trainer
from ..messages import listing, warn
from ..methods.binary import BinaryData, can_hold_noise, read_subsets
from ..methods.job import Fit, Job
from ..methods.optimisers import by_lbfgs, by_rmsprop, watch
from ..methods.solve import Problem
from ..methods.table import objective_for
from ..objectives.bit_flips import PSEUDOLIKELIHOOD
from ..optim.full_batch import Descent, Penalty, minimise
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .family import IsingFamily
from .graphs import Graph
from .model import IsingModel
from .sml import IsingLearner, IsingLikelihood
from .steps import steps_for

_AUTO_STEPS = 2000  # A mini-batch fit takes this many steps by default.
_AUTO_LEARNING_RATE = 0.1  # It is divided by the square root of the graph's mean degree.
_SML_EPOCH_STEPS = 100
_SML_EPOCHS = 20
_POLISHING_EPOCHS = 4  # SML takes fewer when it only polishes a pseudolikelihood fit.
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
            summary = Summary(
                marginals[varying], centres[:, varying], rows.total_weight, sample[:, varying]
            )
            fit, found = _sml(fit, part, summary, job)
            centres = np.vstack([np.tile(marginals, (len(found), 1)), centres])
            centres[: len(found), varying] = found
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
        usual, kind = (_learning_rate(family), _AUTO_STEPS), steps_for(family, job)
        fit = by_rmsprop(objective, data, rows, descent, usual, job, kind)
    else:
        fit = Fit(family.start(), job.method, "minibatch", [])
    return fit.with_parameters(family.parameters(fit.parameters))


def _learning_rate(family: IsingFamily, factor: float = 1.0) -> float:
    mean_degree = 2 * len(family.scales) / len(family.means)
    return factor * _AUTO_LEARNING_RATE / max(1, mean_degree) ** 0.5


def _sml(
    start: Fit[_Parameters], part: _Varying, data: Summary, job: Job
) -> tuple[Fit[_Parameters], Array]:
    """Run SML on the rows' moments, and return any new modes too. ``"auto"`` keeps a good start."""
    family, engine, sample = part.family, job.engine, Rows(data.rows)
    point = family.point(*start.parameters)
    likelihood = IsingLikelihood(family, part.joint, data, part.penalty, engine)
    rng = job.repeatable_stream() if job.auto else job.stream()
    check, wanted = Check(likelihood, rng), job.chains(Settings.ising_chains, sample.width)
    free: Array | int = 1
    if not job.auto:
        states = rng.permutation(sample.table)
        schedule = job.schedule(_learning_rate(family), _SML_EPOCHS)
    elif draws := check.misfit(point):
        states, free = draws.drawn(Settings.ising_chains[0], rng), likelihood.free(point)
        schedule = job.schedule(_learning_rate(family, Settings.polishing_pace), _POLISHING_EPOCHS)
    else:
        return start, check.found
    n_batches = -(-part.data.rows.n_counted // job.batch_size)
    n_steps = _SML_EPOCH_STEPS if isinstance(job.n_iter, str) else n_batches
    replicas, total = Replicas(states[:, None], wanted, engine), schedule.n_epochs * n_steps
    learner = IsingLearner(likelihood, point, replicas, job.n_gibbs_steps, free)
    rates = (schedule.rates(np.arange(at.start, at.stop) / total) for at in slices(total, n_steps))
    epochs = Trainer(learner, total).on_moments(rates, schedule.rate, rng)

    def loss(_: object) -> float:
        model = family.model(learner.mean, np.float32)
        return float(PSEUDOLIKELIHOOD.losses(model, sample, engine).mean())

    losses = watch(epochs, None, loss, schedule, replace(job, method="sml", name="SML"))[1]
    point = check.corrected(np.where(learner.rule.point == 0, 0, learner.mean))
    return Fit(family.parameters(point), "sml", "minibatch", losses), check.found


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
