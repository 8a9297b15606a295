"""Fitting a Potts model: pseudolikelihood, and then from there any method that draws chains."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..inputs.observed import IncompleteRows
from ..kernels.layout import Array
from ..kernels.potts.conditionals import ABSENT
from ..mcmc.correction import Check
from ..mcmc.gaps import Summary
from ..mcmc.missing.completions import Completions
from ..mcmc.missing.stochastic_em import (
    IMPUTATION_STEPS,
    IMPUTATION_TOL,
    LEAST_IMPUTATION_L2,
    ImputationModel,
    filled,
)
from ..mcmc.settings import Settings
from ..mcmc.tempering import Replicas
from ..mcmc.trainer import Trainer
from ..methods.feedback import check_minibatch
from ..methods.job import Fit, Job
from ..methods.optimisers import by_epochs
from ..methods.solve import Problem
from ..methods.table import objective_for
from ..runtime.memory import require_memory
from ..runtime.progress import progress
from ..runtime.rows import Rows
from .conditionals import SiteLosses
from .model import PottsModel
from .pair_marginals import conditional_marginals, pair_marginals
from .pseudolikelihood import CodedData, chosen_l2, descend, pseudolikelihood_bytes
from .sites import Sites
from .sml import PottsLearner, PottsLikelihood
from .steps import BatchSteps, PairSteps

# An alignment's default l2 is one of these times the number of other columns. Likelihood wants
# less, but with much less a model learns small subfamilies by heart, and no chain can leave them.
_L2_OF_PSEUDOLIKELIHOOD = 0.4
_L2_OF_LIKELIHOOD = 0.06
_SML_SWEEPS = 12
_LEARNING_RATE = 1.0
_BATCH_STEPS = 500
# A batch smaller than this is noisier, and takes shorter steps.
_FULL_BATCH = 512
_START_ROWS = 8192
_MOST_TEMPERED_FEATURES = 512  # With more, a few temperatures lie too far apart to help.
_MONITORED_ROWS = 256
_GAP_FILLING_SWEEPS = 16
# The correction's float32 matrices are two models, two sets of marginals, and sixteen halves.
_CHAIN_MATRICES = 12


class Ridges(NamedTuple):
    """The ``l2`` and the ``l2_fields`` that were asked for, and the kind of data."""

    l2: float | None
    fields: float
    of_sequences: bool
    ignores_gaps: bool


class PottsSolution(NamedTuple):
    """A fitted model, the ``l2`` that was used, and the rows' marginals, overall and by cluster."""

    couplings: Array  # Its shape is (L, L, q, q).
    fields: Array  # Its shape is (L, q).
    l2: float
    marginals: Array
    centres: Array


def require_potts_room(sites: Sites, n_rows: int, job: Job, *, is_table: bool) -> None:
    """Refuse a fit whose solver or whose result would not fit."""
    widest = int(sites.sizes.argmax())
    n_states = int(sites.sizes[widest])
    matrix = 4 * sites.side**2
    result = 8 * (len(sites) * n_states) ** 2
    solver = pseudolikelihood_bytes(sites, n_rows, job.tol)
    if job.auto or job.method != job.quick_method:
        solver = max(solver, _CHAIN_MATRICES * matrix)
    work = f"A Potts model of {len(sites)} columns with up to {n_states} states"
    advice = "Memory grows with the square of each, so use fewer columns"
    if is_table:
        advice += f", or group the rare states of those such as column {widest}"
    require_memory(max(solver, result + 2 * matrix), work, advice + ".", sites.device)
    require_memory(result, work, advice + ".")


def potts_problem(
    sites: Sites, given: Rows | IncompleteRows, ridges: Ridges, job: Job
) -> Problem[PottsSolution]:
    """Return the problem of fitting a Potts model to some rows of codes."""
    if isinstance(rows := given, IncompleteRows):
        # Only the observed values choose l2, and no imputed one.
        codes = observed_codes(rows)
        quick = replace(job, method=job.quick_method)
        l2, _ = _penalties(CodedData(sites, codes, sites.marginals(codes)), ridges, job, quick)
        ridges = ridges._replace(l2=l2)
        imputation_model = partial(potts_imputation_model, sites, l2, ridges.fields, job)
        rows = filled(given, imputation_model, job.engine, job.repeatable_stream)
    data = CodedData(sites, rows, sites.marginals(rows))
    names = ["moments"] if job.is_tempered else ["lbfgs", "minibatch"]
    return Problem(data.rows, {name: partial(_fit, data, ridges, name) for name in names})


def _penalties(data: CodedData, ridges: Ridges, job: Job, quick: Job) -> tuple[float, float]:
    """Return the ``l2`` of the fit, and that of the pseudolikelihood with which it starts."""
    l2, others = ridges.l2, len(data.sites) - 1
    if not ridges.of_sequences:
        l2 = chosen_l2(data, ridges.fields, quick) if l2 is None else l2
        return l2, l2
    usual = _L2_OF_PSEUDOLIKELIHOOD * others
    if job.method == quick.method:
        return (usual, usual) if l2 is None else (l2, l2)
    l2 = _L2_OF_LIKELIHOOD * others if l2 is None else l2
    return l2, max(l2, usual)


class _Fitted(NamedTuple):
    """How a fit went, its model, and the marginals that annealing is to start from."""

    fit: Fit[None]
    model: PottsModel
    centres: Array


def _fit(data: CodedData, ridges: Ridges, solver: str, job: Job) -> Fit[PottsSolution]:
    sites, rows = data.sites, data.rows
    quick = replace(job, method=job.quick_method)
    l2, first_l2 = _penalties(data, ridges, job, quick)
    first, model = descend(data, first_l2, ridges.fields, quick)
    fit = first.with_parameters(None)
    del first  # Its point is as large as the model.
    is_quick = solver == "lbfgs" and not job.auto
    if ridges.ignores_gaps and is_quick:
        data = replace(data, marginals=conditional_marginals(sites, data.marginals))
    elif ridges.ignores_gaps:
        rows = _with_gaps_drawn(data, model, job)
        data = CodedData(sites, rows, sites.marginals(rows))
    centres = data.marginals[None] if is_quick and ridges.of_sequences else sites.clusters(rows)
    if not is_quick and job.n_iter != 0:
        penalties = l2 / rows.total_weight, ridges.fields / rows.total_weight
        fit, model, centres = _by_chains(data, _Fitted(fit, model, centres), penalties, solver, job)
    couplings, fields = map(job.device.get, sites.unpack(model.pair, np.float64))
    return fit.with_parameters(PottsSolution(couplings, fields, float(l2), data.marginals, centres))


def _with_gaps_drawn(data: CodedData, model: PottsModel, job: Job) -> Rows:
    """Return whole rows, which chains need, with residues from a model in place of the gaps."""
    codes = data.rows.take(slice(None))
    marginals = conditional_marginals(data.sites, data.marginals)
    gaps = codes == ABSENT
    rows = Completions(model, codes * ~gaps, gaps, 1, job.engine)
    chains = rows.annealed(marginals, _GAP_FILLING_SWEEPS, job.stream())
    return Rows(job.device.get(chains.states).astype(np.uint16), data.rows.weights)


def _by_chains(
    data: CodedData, start: _Fitted, penalties: tuple[float, float], solver: str, job: Job
) -> _Fitted:
    """Refine a model by chains, which may overwrite it. ``"auto"`` keeps a moment-matched one."""
    sites, rows = data.sites, data.rows
    engine, centres = job.engine, start.centres
    couplings, fields = (each.astype(np.float32, copy=False) for each in start.model.pair)
    model = PottsModel(sites, couplings, fields)
    joint = pair_marginals(sites, rows, engine)
    rng = job.repeatable_stream() if job.auto else job.stream()
    sample = rows.take(rows.shuffled(rng, _START_ROWS))
    summary = Summary(data.marginals, centres, rows.total_weight, sample)
    if job.auto:
        likelihood = PottsLikelihood(model, joint, summary, penalties, engine)
        if not (check := Check(likelihood, rng)).misfit(likelihood.origin()):
            return start._replace(centres=np.vstack([check.found, centres]))
    steps = PairSteps(model, joint, penalties, engine)
    if solver == "minibatch":
        return _Fitted(_by_batches(data, steps, job), steps.averaged(), centres)
    fit = _by_moments(steps, joint, summary, min(rows.total_weight, len(rows)), rng, job)
    likelihood = PottsLikelihood(steps.averaged(), joint, summary, penalties, engine)
    del steps  # Its running mean is as large as the model.
    n_steps = len(fit.losses) * Settings.potts_epoch_steps
    trained = n_steps * _SML_SWEEPS * Settings.potts_chains[0] * model.row_work
    work = max(Settings.most_look_work, int(Settings.look_share * trained))
    point = (check := Check(likelihood, rng, work=work)).corrected(likelihood.origin())
    return _Fitted(fit, likelihood.chain_model(point), np.vstack([check.found, centres]))


def _sweeps(job: Job, usual: int) -> int:
    return usual if isinstance(job.n_gibbs_steps, str) else job.n_gibbs_steps


def _by_batches(data: CodedData, steps: PairSteps, job: Job) -> Fit[None]:
    rows, job = data.rows, replace(job, n_gibbs_steps=_sweeps(job, 1))
    size = min(job.batch_size, rows.n_counted)
    n_epochs = max(5, -(-_BATCH_STEPS * size // rows.n_counted))
    schedule = job.schedule(_LEARNING_RATE * min(1, size / _FULL_BATCH), n_epochs)
    objective = objective_for(data, job)
    n_steps = schedule.count_steps(rows, size) or 0
    batches = BatchSteps(objective, steps, size, n_steps, job.engine)
    return by_epochs(objective, data, rows, batches, schedule, job)


def _by_moments(
    steps: PairSteps, joint: Array, data: Summary, n_rows: float, rng: np.random.Generator, job: Job
) -> Fit[None]:
    sites, sample = steps.model().sites, Rows(data.rows).table
    wanted = job.chains(Settings.potts_chains, len(sites))
    if isinstance(job.n_temperatures, str) and sites.n_features > _MOST_TEMPERED_FEATURES:
        wanted = wanted._replace(stuck=wanted.mixing)
    replicas = Replicas(sample[:, None], wanted, job.engine, sites)
    learner = PottsLearner(steps, joint, data, replicas, _sweeps(job, _SML_SWEEPS))
    trainer, rate = Trainer(learner, np.inf), job.schedule(_LEARNING_RATE, 0).rate
    n_epochs = None if isinstance(job.n_iter, str) else job.n_iter

    def loss() -> float:
        rows = Rows(sample[:_MONITORED_ROWS])
        return float(SiteLosses().losses(steps.model(), rows, job.engine).mean())

    # Only a learning rate that the user set is checked against the loss at the start.
    before = np.inf if isinstance(job.learning_rate, str) else loss()
    losses = []
    with progress(job.verbose, "SML", n_epochs, "epoch", "unexplained") as report:
        for _ in trainer.on_moments(learner.schedule(trainer, rate, n_epochs, n_rows), rate, rng):
            losses.append(loss())
            report(round(learner.unexplained[-1], 3))
    check_minibatch(before, losses[-1], rate)
    return Fit(None, "sml", "minibatch", losses)


def observed_codes(data: IncompleteRows) -> Rows:
    """Return rows of codes in which each missing value is a site that is left out."""
    return Rows(np.where(data.missing, np.uint16(ABSENT), data.values), data.weights)


def potts_imputation_model(
    sites: Sites, l2: float, l2_fields: float, job: Job, data: IncompleteRows
) -> ImputationModel:
    """Return a function that refits the pseudolikelihood to completed rows, from its last fit."""
    marginals = conditional_marginals(sites, sites.marginals(observed_codes(data)))
    points: list[Array | None] = [None]
    apart = data.unidentified()
    job = replace(
        job, method=job.quick_method, max_iter=IMPUTATION_STEPS, tol=IMPUTATION_TOL, verbose=0
    )

    def step(rows: Rows, _missing: Array) -> PottsModel:
        coded = CodedData(sites, rows, marginals)
        fit, model = descend(coded, max(l2, LEAST_IMPUTATION_L2), l2_fields, job, points.pop())
        points.append(fit.parameters)
        return PottsModel(sites, *sites.uncoupled(model.pair, apart, marginals))

    return step
