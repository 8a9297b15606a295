"""Fitting a Potts model by pseudolikelihood."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..methods.job import Fit, Job
from ..methods.optimisers import minimise_mean
from ..methods.ridge import held_out_l2
from ..methods.table import objective_for
from ..optim.full_batch import Descent, Penalty, arithmetics
from ..optim.lbfgs import Iterate, working_bytes
from ..runtime.blocking import Sums
from ..runtime.rows import Rows
from .conditionals import SiteConditionals, SiteLosses, most_indexed
from .family import PottsFamily, point_size
from .model import PottsModel
from .sites import Sites

# This many gradients are in memory at once, when the rows are too many to index in advance.
_STREAMED_GRADIENTS = 8
_RIDGES = np.logspace(3, -1, 13)
_WIDE_FEATURES = 4096


class Iteration(NamedTuple):
    """Where L-BFGS is. The objective and the loss, which has no penalty, are sums over the rows."""

    total_weight: float
    objective: float
    loss: float
    field_norm: float
    coupling_norm: float
    residual: float


# `descend` calls this at its start and after each iteration.
LISTENER = ContextVar[Callable[[Iteration], None] | None]("LISTENER", default=None)


@dataclass(frozen=True)
class CodedData:
    """Weighted rows of codes, as the methods see them."""

    sites: Sites
    rows: Rows
    marginals: Array
    dtype: ClassVar[type] = np.uint16  # of chains

    def monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> tuple[Any, Rows]:
        """Return the loss to show after each epoch, and its rows, given a sample of the data."""
        return SiteLosses(), Rows(values)

    def conditionals(self, job: Job) -> SiteConditionals:
        """Return the pseudolikelihood."""
        return SiteConditionals(self.sites, self.rows, job.engine)


def descend(
    data: CodedData, l2: float, l2_fields: float, job: Job, start: Array | None = None
) -> tuple[Fit[Array], PottsModel]:
    """Return the fit and its model. ``start`` may be the point of a fit with a nearby ``l2``."""
    sites, total = data.sites, data.rows.total_weight
    penalties = float(l2) / total, float(l2_fields) / total
    dtype = arithmetics(job.tol)[0]
    family = PottsFamily(sites, data.marginals, total, penalties, dtype, job.engine.run)
    objective = objective_for(data, job)
    field_norms: dict[float, float] = {}  # The key is the loss, by which `watch` knows a point.
    listener: Any = LISTENER.get()

    def mean(model: PottsModel) -> Sums:
        loss, gradients = objective.mean(model, l2_fields=penalties[1])
        field_norms[loss] = listener and float((model.fields**2).sum()) ** 0.5
        return loss, gradients

    def watch(here: Iterate) -> None:
        if penalties[0]:  # the ridge has the norm already, which saves a pass
            coupling_norm = (2 * (here.loss - here.bare_loss) / penalties[0]) ** 0.5
        else:
            coupling_norm = family.coupling_norm(here.point)
        field_norm = field_norms[here.bare_loss]
        loss = total * (here.bare_loss - penalties[1] / 2 * field_norm**2)
        listener(
            Iteration(total, total * here.loss, loss, field_norm, coupling_norm, here.residual)
        )

    start = family.start() if start is None else start
    descent = Descent(family, start, Penalty(penalties[0]), _is_lean(sites), listener and watch)
    fit = minimise_mean(mean, descent, job)
    return fit, family.model(fit.parameters, fit.parameters.dtype)


def chosen_l2(data: CodedData, l2_fields: float, job: Job) -> float:
    """Return the ridge that best predicts held-out rows."""
    sites = data.sites

    def path(rows: Rows, ridges: Array, job: Job) -> Iterator[PottsModel]:
        kept, point = CodedData(sites, rows, sites.marginals(rows)), None
        for l2 in ridges:
            fit, model = descend(kept, l2, l2_fields, job, point)
            point = fit.parameters
            yield model
            del model

    return held_out_l2(data.rows, path, _RIDGES, job, is_wide=sites.n_features > _WIDE_FEATURES)


def _is_lean(sites: Sites) -> bool:
    """Return whether passes over a history would cost more than the iterations that it saves."""
    return point_size(sites) > 1 << 20


def pseudolikelihood_bytes(sites: Sites, n_rows: int, tol: float) -> int:
    """Return the memory that `descend` takes."""
    size, itemsize = point_size(sites), np.dtype(arithmetics(tol)[0]).itemsize
    start_and_scales = 2 * size * itemsize
    vectors = working_bytes(size, itemsize, lean=_is_lean(sites)) + start_and_scales
    matrix = itemsize * sites.side**2
    index = 8 * n_rows * len(sites)
    return (
        vectors + matrix + (index if index <= most_indexed(sites) else _STREAMED_GRADIENTS * matrix)
    )
