"""Fitting a Potts model by pseudolikelihood."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engines.memory import require_memory
from ..engines.rows import Rows
from ..kernels.layout import Array
from ..models.potts_family import PottsFamily, point_size
from ..models.sites import Sites
from ..objectives.sites import SiteConditionals, most_indexed
from ..solvers.full_batch import Descent, Penalty, arithmetics
from ..solvers.lbfgs import working_bytes
from .job import Fit, Job
from .methods import objective_for
from .optimisers import minimise_mean

_STREAMED = 8  # gradients in hand, when the rows are too many to index once


@dataclass(frozen=True)
class CodedData:
    """Weighted rows of codes, as the methods see them."""

    sites: Sites
    rows: Rows
    rates: Array

    def conditionals(self, job: Job) -> SiteConditionals:
        """Return the pseudolikelihood."""
        return SiteConditionals(self.sites, self.rows, job.engine)


def by_pseudolikelihood(data: CodedData, l2: float, l2_fields: float, job: Job) -> Fit:
    """Return the fit whose parameters are (L, L, q, q) couplings, (L, q) fields, and ``l2``."""
    sites, total = data.sites, data.rows.total_weight
    penalties, dtype = (float(l2) / total, float(l2_fields) / total), arithmetics(job.tol)[0]
    family = PottsFamily(sites, data.rates, total, penalties, dtype, job.engine.run)
    mean = partial(objective_for(data, job).mean, l2_fields=penalties[1])
    fit = minimise_mean(mean, Descent(family, family.start(), Penalty(penalties[0])), job)
    model = family.model(fit.parameters, fit.parameters.dtype)
    return fit._replace(parameters=(*map(job.device.get, sites.unpack(model.pair, np.float64)), l2))


def require_potts_room(sites: Sites, n_rows: int, tol: float, *, is_table: bool) -> None:
    """Refuse a fit whose solver or whose result would not fit."""
    widest, size = int(sites.sizes.argmax()), point_size(sites)
    itemsize, n_states = np.dtype(arithmetics(tol)[0]).itemsize, int(sites.sizes[widest])
    matrix, result = itemsize * sites.side**2, 8 * (len(sites) * n_states) ** 2
    vectors = working_bytes(size, itemsize) + 2 * size * itemsize  # and the scales and start
    index = 8 * n_rows * len(sites)
    solver = vectors + 2 * matrix + (index if index <= most_indexed(sites) else _STREAMED * matrix)
    work = f"A Potts model of {len(sites)} columns with up to {n_states} states"
    advice = "Memory grows with the square of each, so use fewer columns"
    if is_table:
        advice += f", or group the rare states of those such as column {widest}"
    require_memory(max(solver, result + 2 * matrix), work, advice + ".", sites.device)
    require_memory(result, work, advice + ".")
