"""Fitting a binary RBM, in one call or as a stream."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import expit

from ..energy.clusters import cluster, some_rows
from ..inputs.observed import IncompleteRows
from ..inputs.tables import Table
from ..kernels.layout import Array, padded
from ..kernels.rbm.centring import Offsets
from ..kernels.rbm.layers import Layers
from ..mcmc.correction import Check
from ..mcmc.missing.stochastic_em import ImputationModel
from ..mcmc.settings import Settings
from ..mcmc.trainer import Trainer
from ..methods.binary import BinaryData, can_hold_noise, read_subsets
from ..methods.job import Fit, Job
from ..methods.optimisers import by_epochs, by_lbfgs
from ..methods.solve import Problem
from ..methods.table import extra_rows, objective_for
from ..objectives.contrastive import Contrastive
from ..objectives.self_contrastive import SelfContrast
from ..optim.full_batch import Descent, Penalty
from ..optim.minibatch import Schedule, run_epochs
from ..runtime.rows import Rows
from .distant_clusters import Spread, steadying_shift
from .family import RBMFamily
from .model import RBM, Machine, cut_layers, pad_layers
from .online import Seen, followed, is_due
from .sml import Progress, RBMLearner, RBMLikelihood, pace, wanted_chains
from .steps import FusedSteps, GradientSteps
from .visible import BITS, Visible

FUSED = "sml", "cd"  # These methods run in one kernel, and take grey values.
_HELD = 0.5  # SML holds its learning rate for this share of the steps, since it averages them.
_HIDDEN_BIAS = -2.0  # Centring keeps the hidden units near their first mean, and sparse ones suit.
_WEIGHT_SCALE = 2.0  # This multiple of Glorot's scale breaks their symmetry soon.
_LBFGS_WORK = 1 << 27  # "auto" is L-BFGS while rows x visible x hidden is at most this.
_USUAL_EPOCHS = 10
_LOSS_INTERVAL = 10  # A loss costs as much as two steps, so a stream takes one in so many.

_Steps = GradientSteps | FusedSteps | Trainer[RBMLearner]


@dataclass
class RBMFit:
    """An RBM in training: all that a fit leaves, and that `partial_fit` continues from.

    The arrays are on the host. They are replaced and never changed, so an estimator can share them.
    They alone decide what a call does. The rest is kept so that the next call need not build it,
    and holds the same values.
    """

    n_hidden: int
    centred: bool
    l2: float | None
    dtype: DTypeLike
    chains: Array  # These are hidden states.
    visible: Visible = BITS
    layers: Layers = field(init=False)  # These are not padded.
    seen: Seen = field(init=False)
    centres: Array = field(init=False)
    progress: Progress | None = None
    n_uncorrected: int = 0  # If the visible biases are due for correction, it is for so many rows.
    _spread: Spread | None = None
    _steps: _Steps | None = None

    def problem(self, table: Table, rows: Rows, job: Job) -> Problem[None]:
        """Return the problem of a whole fit to some rows."""
        subsets, distinct = read_subsets(table, job), cache(partial(self.visible.merged, rows))
        kind = self.visible.states(rows)

        def lbfgs(job: Job) -> Fit[None]:
            # Merging rows must not change the start, so they count by their weight.
            self.begin(distinct(), int(np.clip(distinct().total_weight, 100, 1e9)), job)
            return self._minimise(self._data(table, rows, subsets), distinct(), job)

        def minibatch(job: Job) -> Fit[None]:
            self.begin(rows, rows.n_counted, job)
            n_epochs, size = int(job.n_iter), min(job.batch_size, rows.n_counted)
            held, passes = _HELD * job.is_tempered, self._passes(rows.n_counted / size, job)
            factor = pace(rows, kind) if job.is_tempered else 1.0
            schedule = Schedule(float(job.learning_rate), n_epochs, True, held, passes, factor)
            fit = self._descend(self._data(table, rows, subsets), size, schedule, job)
            if job.matches_moments:
                self._correct(rows, n_epochs * passes * rows.n_counted, job)
            return fit

        def affords_lbfgs(job: Job) -> bool:
            if not can_hold_noise(rows, job):
                return False
            n_rows = distinct().n_counted + min(extra_rows(distinct(), job), 1 << rows.width)
            n_terms = sum(1 << len(subset) for subset in subsets) if subsets else kind.n_features
            return n_rows * n_terms * self.n_hidden <= _LBFGS_WORK

        return Problem(rows, {"lbfgs": lbfgs, "minibatch": minibatch}, affords_lbfgs, streams=True)

    def begin(self, rows: Rows, count: int, job: Job) -> None:
        """Start from nearly independent columns at the marginals of rows that count as so many."""
        kind = self.visible.states(rows)
        means, hidden = kind.marginals(rows), np.full(self.n_hidden, _HIDDEN_BIAS)
        self.seen = Seen(rows.total_weight, count, means, expit(hidden))
        self.centres = kind.clusters(rows)
        weights = job.stream().standard_normal((len(means), len(hidden)), np.float32)
        weights *= _WEIGHT_SCALE * (2 / sum(weights.shape)) ** 0.5
        pulls = weights.sum(axis=1) * expit(_HIDDEN_BIAS)
        visible = kind.independent_fields(self.marginals) - pulls
        self.layers = weights, visible, hidden - np.einsum("i,ij->j", means, weights)

    def restore(
        self, layers: Layers, seen: Seen | None, centres: Any, progress: Progress | None
    ) -> None:
        """Take some parameters and what is remembered with them, unless that was of others."""
        self.layers, self.dtype = layers, layers[0].dtype
        if seen and (len(seen.visible_means), len(seen.hidden_means)) == layers[0].shape:
            self.seen, self.centres, self.progress = seen, centres, progress
        else:
            self.seen = Seen(0.0, 0, np.zeros(len(layers[0])), np.zeros(self.n_hidden))

    def add(self, rows: Rows, job: Job) -> None:
        """Add some rows to what is remembered."""
        kind = self.visible.states(rows)
        if not self.seen.n_rows:
            hidden = self.model(job, None).hidden_means(job.device.put(rows.take(slice(1000))))
            self.seen = self.seen._replace(hidden_means=job.device.get(hidden.mean(axis=0)))
            self.centres = kind.clusters(rows)
        self.seen = self.seen.adding(rows, kind)

    @property
    def marginals(self) -> Array:
        """The marginals of all the rows so far, moved a little from 0 and 1."""
        return self.seen.marginals(self.visible.n_states)

    def pass_over(self, table: Table, rows: Rows, job: Job, *, needs_loss: bool) -> Fit[None]:
        """Take one pass of a stream.

        Unless it ``needs_loss``, CD or SML has one only once in `_LOSS_INTERVAL` batches.
        """
        start, size, count = self.layers, job.batch_size, self.seen.n_rows
        earlier, interval = count - rows.n_counted, _LOSS_INTERVAL * size
        needs_loss |= job.method not in FUSED or count // interval > earlier // interval
        data = self._data(table, rows, read_subsets(table, job))
        schedule = Schedule(float(job.learning_rate), 1, falling=False)
        was_stuck = bool(self.progress and self.progress.stuck)
        if count <= Settings.probes:  # Each of so few rows may be the first of a cluster.
            new = self.visible.states(rows).indicators(some_rows(rows))
            self.centres = cluster(np.vstack([self.centres, new]).repeat(8, axis=0))
        fit = self._descend(data, size, schedule, job, needs_loss=needs_loss)
        steps, is_stuck = (
            (earlier / size, count / size),
            bool(self.progress and self.progress.stuck),
        )
        # A young model would blur the clusters.
        is_grown = self.progress and self.progress.steps > Settings.watch_steps
        if is_grown and (is_stuck or self._own_spread().are_distant):
            self._follow(rows, steps)
        if is_stuck:
            self._steady(rows, start, steps if was_stuck else (0, 0), job)
        else:
            self.n_uncorrected = 0
        return fit

    @property
    def _learner(self) -> RBMLearner:
        return cast(Trainer[RBMLearner], self._steps).learner

    def _follow(self, rows: Rows, steps: tuple[float, float]) -> None:
        """Update a stream's clusters, if that falls due between two counts of steps."""
        if is_due(*steps, Settings.reviews[0]):
            rng = np.random.default_rng(self.seen.n_rows)
            self.centres = followed(self.centres, rows, self._learner.fused.model(), rng)

    def _steady(self, rows: Rows, start: Layers, steps: tuple[float, float], job: Job) -> None:
        """Keep the odds that a stream's clusters had at ``start``, unless a correction is due."""
        assert self.progress
        learner, count = self._learner, self.seen.n_rows
        frequency = Settings.reviews[self.progress.is_tempering]
        if self.n_uncorrected or is_due(*steps, frequency):
            self.n_uncorrected = (self.n_uncorrected or count // frequency) + rows.n_counted
        elif self.progress.is_tempering:
            pairs = pad_layers(*start, np.float32, job.device), learner.mean
            before, after = (RBM(layers, self.n_hidden, job.device) for layers in pairs)
            weights, visible, hidden = self.layers
            shift = steadying_shift(before, after, self._own_spread())
            visible, self.progress = self.progress.shifted(visible, shift)
            self.layers = weights, visible, hidden
            learner.mean[1][: len(visible)] = job.device.put(visible)

    def _own_spread(self) -> Spread:
        """Return the clusters' axes around their own mean, which last until the next review."""
        if self._spread is None or self._spread.centres is not self.centres:
            self._spread = Spread(self.centres, self.centres.mean(axis=0))
        return self._spread

    def _passes(self, n_batches: float, job: Job) -> int:
        """Return the passes in an epoch. Distant clusters need many steps; loose ones overfit."""
        if job.is_tempered and self._own_spread().around(self.marginals).are_islands:
            # A fit that was asked to be short stays so.
            steps = n_batches * max(int(job.n_iter), _USUAL_EPOCHS)
            return min(math.ceil(Settings.steps_for_clusters / steps), _USUAL_EPOCHS)
        return 1

    def _data(self, table: Table, rows: Rows, subsets: list[Array] | None) -> Any:
        return self.visible.data(table, rows, self.marginals, subsets)

    def model(self, job: Job, dtype: DTypeLike | None = np.float32) -> Machine:
        """Return the model as it is now."""
        return self.visible.from_host(*self.layers, job.device, dtype)

    def _keep(self, layers: Iterable[Array]) -> None:
        weights, visible, hidden = (each.astype(self.dtype, order="C") for each in layers)
        self.layers = weights, visible, hidden

    def _penalty(self, job: Job) -> float:
        """Return the ``l2`` that one unit of weight bears."""
        return l2_for(self.l2, job) / self.seen.weight

    def _minimise(self, data: BinaryData, rows: Rows, job: Job) -> Fit[None]:
        objective, l2, device = objective_for(data, job), self._penalty(job), job.device
        family = RBMFamily(
            data.marginals, self.n_hidden, l2, objective.power, device, self.visible.model
        )
        start = family.point(*map(device.put, self.layers))
        fit = by_lbfgs(objective, rows, Descent(family, start, Penalty(l2)), job)
        self._keep(map(device.get, family.parameters(fit.parameters)))
        return fit.with_parameters(None)

    def _new_steps(
        self, objective: Any, data: BinaryData, batch_size: int, total: int | None, job: Job
    ) -> _Steps:
        units, device = self.n_hidden, job.device
        layers = pad_layers(*self.layers, np.float32, device)
        offsets = Offsets(np.zeros_like(layers[1]), np.zeros_like(layers[2]))
        shared = layers, units, offsets, self.centred, self._penalty(job), batch_size, job.engine
        n_chains = job.classic_chains or job.batch_size
        chains, kept = device.zeros(n_chains, units, np.float32), self.chains[:n_chains]
        chains[: len(kept), :units] = device.put(kept)
        if not isinstance(objective, Contrastive):
            return GradientSteps(*shared, objective, chains, build=self.visible.model)
        paired = not job.is_tempered and n_chains == job.batch_size
        fused = self.visible.fused_steps(
            *shared, objective, chains, paired, build=self.visible.model
        )
        if not job.is_tempered:
            return fused
        self.progress = self.progress or Progress.start(fused.model(), data.rows, job.stream())
        return Trainer(
            RBMLearner(fused, self.progress, wanted_chains(job)), total, self.progress.steps
        )

    def _resume_steps(self, steps: _Steps, data: BinaryData, job: Job) -> None:
        """Give some steps what is now known of the data."""
        means = self.seen.visible_means, self.seen.hidden_means
        plain = steps.learner.fused if isinstance(steps, Trainer) else steps
        plain.resume(means, self._penalty(job), job.engine)
        if isinstance(steps, Trainer):
            steps.learner.resume(data.marginals, self._own_spread().around(data.marginals))

    def _descend(
        self,
        data: BinaryData,
        batch_size: int,
        schedule: Schedule,
        job: Job,
        *,
        needs_loss: bool = True,
    ) -> Fit[None]:
        objective, rows, device = objective_for(data, job), data.rows, job.device
        total = schedule.count_steps(rows, batch_size)
        steps = self._steps or self._new_steps(objective, data, batch_size, total, job)
        self._resume_steps(steps, data, job)
        if isinstance(objective, SelfContrast) and self.seen.chains is not None:
            objective.chains = device.put(self.seen.chains.copy())
        if needs_loss:
            fit = by_epochs(objective, data, rows, steps, schedule, job)
        else:
            next(run_epochs(steps, rows.kept_on(device), schedule, job.stream()))
            fit = Fit(None, job.method, "minibatch", [])
        if isinstance(objective, SelfContrast) and objective.chains is not None:
            self.seen = self.seen._replace(chains=device.get(objective.chains))
        self._take_results(steps, rows, schedule, job)
        if total is None and job.method in FUSED:  # Other objectives depend on the call's rows.
            self._steps = steps
        return fit

    def _take_results(self, steps: _Steps, rows: Rows, schedule: Schedule, job: Job) -> None:
        """Copy the parameters, the chains and the hidden means out of some steps."""
        units, device = self.n_hidden, job.device
        if isinstance(steps, Trainer):
            learner = steps.learner
            self.progress = learner.progress(steps.done, is_stream=not schedule.falling)
            layers, offsets, ends = learner.mean, learner.fused.offsets, self.progress.hidden[:, 0]
            if schedule.falling and self.progress.is_trapped:
                n_rows = steps.done * steps.batch_size
                rate = schedule.pace * schedule.rate
                layers = learner.fine_tuned(rows, n_rows, rate, job.stream()).layers
        else:
            self.progress = None
            layers, offsets, ends = steps.layers, steps.offsets, device.get(steps.chains)[:, :units]
        self._keep(cut_layers(layers, units, device))
        kept = np.arange(job.classic_chains or job.batch_size)
        self.chains = ends.take(kept, axis=0, mode="wrap").astype(self.dtype)
        if self.centred:
            tracked = device.get(offsets.hidden)[:units].astype(np.float64)
            self.seen = self.seen._replace(hidden_means=tracked)

    def _correct(self, rows: Rows, n_visits: int, job: Job) -> None:
        """Give a fit's draws the look of some rows."""
        data = self.visible.summary(rows, self.marginals, self.centres)
        l2 = self._penalty(job)
        likelihood = RBMLikelihood(self.visible, self.n_hidden, data, rows, l2, job.engine)
        family, device = likelihood.family, job.device
        n_sweeps = min(n_visits // 4 + 1, Settings.look_sweeps)
        always = self.visible.is_always_corrected
        check = Check(likelihood, job.stream(), None if always else n_sweeps)
        start = family.point(*map(device.put, self.layers))
        if (point := check.corrected(start, always=always)) is not start:
            self._keep(map(device.get, family.parameters(point)))
        self.centres = np.vstack([check.found, self.centres])


def require_rbm_room(width: int, n_hidden: int, job: Job) -> None:
    """Refuse a fit that would run out of memory."""
    rows, advice, copies = job.batch_size, "Lower n_components or batch_size.", 24
    size = f"{width:,} columns, {n_hidden:,} hidden units and batches of {rows:,}"
    if job.method == "sml":
        chains = math.prod(wanted_chains(job).stuck)
        size, rows, copies = f"{size}, with {chains:,} chains", rows + chains, 32
        advice = "Lower n_components, batch_size, n_chains or n_temperatures."
    n_bytes = copies * padded(n_hidden) * (width + rows) + 8 * rows * padded(width)
    job.require_memory(n_bytes, size, advice)


def l2_for(l2: float | None, job: Job) -> float:
    """Return the ``l2`` argument, or its default for a job's method."""
    default = 0.0 if job.method in FUSED else 1.0
    return float(default if l2 is None else l2)


def rbm_imputation_model(
    table: Table, visible: Visible, n_hidden: int, job: Job, _data: IncompleteRows
) -> ImputationModel:
    """Return an RBM that takes one pass of the default SML."""
    usual = {"n_chains": "auto", "n_temperatures": "auto", "blocks": None, "noise": None}
    job = replace(job, method="sml", solver="auto", **usual)  # type: ignore[arg-type]
    rbm = RBMFit(n_hidden, True, None, np.float32, np.empty((0, n_hidden)), visible)

    def step(rows: Rows, _missing: Array) -> Machine:
        if hasattr(rbm, "layers"):
            rbm.add(rows, job)
        else:
            rbm.begin(rows, rows.n_counted, job)
        rbm.pass_over(table, rows, job, needs_loss=True)
        return rbm.model(job)

    return step
