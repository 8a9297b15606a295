"""Fitting a binary RBM, in one call or as a stream."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import logit

from ..energy.clusters import cluster, some_rows
from ..inputs.observed import IncompleteRows
from ..inputs.tables import Table
from ..kernels.layout import Array, padded
from ..kernels.rbm.centring import Offsets
from ..kernels.rbm.layers import Layers
from ..mcmc.correction import matching_shift
from ..mcmc.stochastic_em import ImputationModel
from ..methods.binary import BinaryData, can_hold_noise, read_subsets
from ..methods.job import Fit, Job
from ..methods.optimisers import by_epochs, by_lbfgs
from ..methods.solve import Problem
from ..methods.table import extra_rows, objective_for
from ..objectives.contrastive import Contrastive
from ..objectives.self_contrastive import SelfContrast
from ..optim.full_batch import Descent, Penalty
from ..optim.minibatch import Schedule, Steps
from ..runtime.rows import Rows
from .damping import are_distant, are_islands
from .family import RBMFamily
from .model import RBM, cut_layers, pad_layers
from .online import Seen, followed, is_due, steadying_shift
from .sml import Progress, TemperedSteps, wanted_chains
from .spurious_modes import ModeSearch
from .steps import FusedSteps, GradientSteps

FUSED = "sml", "cd"  # These methods run in one kernel, and take grey values.
_HELD = 0.5  # SML holds its learning rate for this share of the steps, since it averages them.
_BIAS_ERROR = 0.1  # SML's visible biases are likely to be out by about this much.
_LEAST_CORRECTION_WORK = 1 << 32  # A whole fit's correction may take so many multiplications.
_LBFGS_WORK = 1 << 27  # "auto" is L-BFGS while rows x visible x hidden is at most this.

# Fewer steps than this leave blends of distant clusters, so an epoch may be several passes.
_STEPS_FOR_CLUSTERS = 2000
_USUAL_EPOCHS = 10
_MOST_PASSES = 10

# A stream is corrected so many times for each e-fold growth in the rows seen.
_REVIEWS = 4
_REVIEWS_WHILE_TEMPERING = 64  # One mode's share can then run away.


@dataclass
class RBMFit:
    """An RBM in training: all that a fit leaves, and that `partial_fit` continues from.

    The arrays are on the host. They are replaced and never changed, so an estimator can share them.
    """

    n_hidden: int
    centred: bool
    l2: float | None
    dtype: DTypeLike
    chains: Array  # These are hidden states.
    layers: Layers = field(init=False)  # These are not padded.
    seen: Seen = field(init=False)
    centres: Array = field(init=False)
    progress: Progress | None = None

    def problem(self, table: Table, rows: Rows, job: Job) -> Problem[None]:
        """Return the problem of a whole fit to some rows."""
        subsets, distinct = read_subsets(table, job), cache(rows.merged)

        def lbfgs(job: Job) -> Fit[None]:
            # Merging rows must not change the start, so they count by their weight.
            self.begin(distinct(), int(np.clip(distinct().total_weight, 100, 1e9)), job)
            return self._minimise(self._data(table, rows, subsets), distinct(), job)

        def minibatch(job: Job) -> Fit[None]:
            self.begin(rows, rows.n_counted, job)
            n_epochs, size = int(job.n_iter), min(job.batch_size, rows.n_counted)
            held, passes = _HELD * job.is_tempered, self._passes(rows.n_counted / size, job)
            schedule = Schedule(float(job.learning_rate), n_epochs, True, held, passes)
            fit = self._descend(self._data(table, rows, subsets), size, schedule, job)
            self._correct(n_epochs * passes * rows.n_counted, _LEAST_CORRECTION_WORK, job)
            return fit

        def affords_lbfgs(job: Job) -> bool:
            if not can_hold_noise(rows, job):
                return False
            n_rows = distinct().n_counted + min(extra_rows(distinct(), job), 1 << rows.width)
            n_terms = sum(1 << len(subset) for subset in subsets) if subsets else rows.width
            return n_rows * n_terms * self.n_hidden <= _LBFGS_WORK

        return Problem(rows, {"lbfgs": lbfgs, "minibatch": minibatch}, affords_lbfgs)

    def begin(self, rows: Rows, count: int, job: Job) -> None:
        """Start from nearly independent bits at the marginals of rows that count as so many."""
        means, hidden = rows.means(), np.zeros(self.n_hidden)
        self.seen = Seen(rows.total_weight, count, means, hidden + 0.5)
        self.centres = cluster(some_rows(rows))
        weights = job.stream().standard_normal((rows.width, len(hidden)), np.float32)
        weights *= (
            2 / sum(weights.shape)
        ) ** 0.5  # Glorot's scale breaks symmetry sooner than 0.01.
        visible = logit(self.seen.marginals()) - weights.sum(axis=1) / 2
        self.layers = weights, visible, -np.einsum("i,ij->j", means, weights)

    def resume(self, layers: Layers, seen: Seen | None, centres: Any, rows: Rows, job: Job) -> None:
        """Add some rows to what is remembered, unless that was of other parameters."""
        self.layers, device = layers, job.device
        if seen is None or (len(seen.visible_means), len(seen.hidden_means)) != layers[0].shape:
            hidden = self.model(job, None).hidden_means(device.put(rows.take(slice(1000))))
            seen = Seen(0.0, 0, np.zeros(rows.width), device.get(hidden.mean(axis=0)))
            self.progress = None
        self.centres = centres if seen.n_rows else cluster(some_rows(rows))
        self.seen = seen.adding(rows)

    def pass_over(self, table: Table, rows: Rows, job: Job) -> Fit[None]:
        """Take one pass of a stream. Review it at ever longer intervals."""
        start, size, device = self.layers, job.batch_size, job.device
        data = self._data(table, rows, read_subsets(table, job))
        fit = self._descend(data, size, Schedule(float(job.learning_rate), 1, falling=False), job)
        count, tempering = self.seen.n_rows, bool(self.progress and self.progress.is_tempering)
        if tempering:
            before = RBM(pad_layers(*start, np.float32, device), self.n_hidden, device)
            self._shift(steadying_shift(before, self.model(job), self.centres))
        frequency = _REVIEWS_WHILE_TEMPERING if tempering else _REVIEWS
        if is_due((count - rows.n_counted) / size, count / size, frequency):
            rng = np.random.default_rng(count)
            self.centres = followed(self.centres, rows, self.model(job), rng)
            self._correct(max(rows.n_counted, count / frequency), _LEAST_CORRECTION_WORK >> 2, job)
        return fit

    def _passes(self, n_batches: float, job: Job) -> int:
        """Return the passes in an epoch. Distant clusters need many steps; loose ones overfit."""
        if job.is_tempered and are_islands(self.centres, self.seen.marginals()):
            steps = n_batches * max(int(job.n_iter), _USUAL_EPOCHS)
            return min(math.ceil(_STEPS_FOR_CLUSTERS / steps), _MOST_PASSES)
        return 1

    def _data(self, table: Table, rows: Rows, subsets: list[Array] | None) -> BinaryData:
        return BinaryData(table, rows, (0.0, 1.0), self.seen.marginals(), subsets)

    def model(self, job: Job, dtype: DTypeLike | None = np.float32) -> RBM:
        """Return the model as it is now."""
        weights, visible, hidden = self.layers
        return RBM.from_components(weights.T, visible, hidden, job.device, dtype)

    def _keep(self, layers: Iterable[Array]) -> None:
        weights, visible, hidden = (each.astype(self.dtype, order="C") for each in layers)
        self.layers = weights, visible, hidden

    def _penalty(self, job: Job) -> float:
        """Return the ``l2`` that one unit of weight bears."""
        return l2_for(self.l2, job) / self.seen.weight

    def _minimise(self, data: BinaryData, rows: Rows, job: Job) -> Fit[None]:
        objective, l2, device = objective_for(data, job), self._penalty(job), job.device
        family = RBMFamily(data.marginals, self.n_hidden, l2, objective.power, device)
        start = family.point(*map(device.put, self.layers))
        fit = by_lbfgs(objective, rows, Descent(family, start, Penalty(l2)), job)
        self._keep(map(device.get, family.parameters(fit.parameters)))
        return fit.with_parameters(None)

    def _descend(
        self, data: BinaryData, batch_size: int, schedule: Schedule, job: Job
    ) -> Fit[None]:
        objective, rows = objective_for(data, job), data.rows
        seen, units, device = self.seen, self.n_hidden, job.device
        centres = self.centred * seen.visible_means, self.centred * seen.hidden_means
        offsets = Offsets(*(device.pad(means, np.float32) for means in centres))
        layers = pad_layers(*self.layers, np.float32, device)
        shared = layers, units, offsets, self.centred, self._penalty(job), batch_size, job.engine
        chains, kept = (
            device.zeros(job.batch_size, units, np.float32),
            self.chains[: job.batch_size],
        )
        chains[: len(kept), :units] = device.put(kept)
        steps: Steps
        if not isinstance(objective, Contrastive):
            steps = GradientSteps(*shared, objective)
        elif not job.is_tempered:
            steps = FusedSteps(*shared, objective, chains)
        else:
            fused = FusedSteps(*shared, objective, chains, paired=False)
            progress = self.progress or Progress.start(fused.model(), rows, job.stream())
            search = None
            if are_distant(self.centres, data.marginals):
                search = ModeSearch(
                    rows, self.centres, data.marginals, job.engine, progress.search_chains
                )
            wanted, total = wanted_chains(job), schedule.count_steps(rows, batch_size)
            steps = TemperedSteps(
                fused, progress, data.marginals, self.centres, wanted, total, search
            )
        if isinstance(objective, SelfContrast) and seen.chains is not None:
            objective.chains = device.put(seen.chains.copy())
        fit = by_epochs(objective, data, rows, steps, schedule, job)
        if isinstance(objective, SelfContrast) and objective.chains is not None:
            self.seen = seen = seen._replace(chains=device.get(objective.chains))
        model, self.progress = steps.model(), None
        if isinstance(steps, TemperedSteps):
            self.progress = steps.progress()
            if schedule.falling and self.progress.is_trapped:
                model = steps.fine_tuned(rows, schedule.rate, job.stream())
        self._keep(cut_layers(model.layers, units, device))
        ends = self.progress.hidden[:, 0] if self.progress else device.get(chains)[:, :units]
        self.chains = np.resize(ends, (job.batch_size, units)).astype(self.dtype)
        if self.centred:
            tracked = device.get(offsets.hidden)[:units].astype(np.float64)
            self.seen = seen._replace(hidden_means=tracked)
        return fit

    def _correct(self, n_rows: float, least_work: int, job: Job) -> None:
        """Give an SML fit the data's marginals, with about the work of a pass over ``n_rows``."""
        if self.progress:
            model, marginals = self.model(job), self.seen.marginals()
            work = n_rows * model.row_work + least_work
            is_clear = model.states.are_few or are_islands(self.centres, marginals)
            if self.progress.is_trapped and not is_clear:  # Annealing tells little then.
                work /= 4
            shift = matching_shift(
                model, marginals, self.centres, _BIAS_ERROR, work, job.engine, job.stream()
            )
            self._shift(shift)

    def _shift(self, shift: Array) -> None:
        weights, visible, hidden = self.layers
        self.layers = weights, (visible + shift).astype(self.dtype), hidden
        self.progress = self.progress and self.progress.shifted(shift)


def require_rbm_room(width: int, n_hidden: int, job: Job) -> None:
    """Refuse a fit that would run out of memory."""
    rows, advice, copies = job.batch_size, "Lower n_components or batch_size.", 24
    size = f"{width:,} columns, {n_hidden:,} hidden units and batches of {rows:,}"
    if job.is_tempered:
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
    table: Table, n_hidden: int, job: Job, _data: IncompleteRows
) -> ImputationModel:
    """Return an RBM that takes one pass of the default SML."""
    usual = {"n_chains": "auto", "n_temperatures": "auto", "blocks": None, "noise": None}
    job = replace(job, method="sml", solver="auto", **usual)  # type: ignore[arg-type]
    rbm = RBMFit(n_hidden, True, None, np.float32, np.empty((0, n_hidden)))

    def step(rows: Rows, _missing: Array) -> RBM:
        if hasattr(rbm, "layers"):
            rbm.resume(rbm.layers, rbm.seen, rbm.centres, rows, job)
        else:
            rbm.begin(rows, rows.n_counted, job)
        rbm.pass_over(table, rows, job)
        return rbm.model(job)

    return step
