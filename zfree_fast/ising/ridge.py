"""Choosing an Ising model's ``l2``."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..kernels.layout import Array
from ..methods.job import Job
from ..methods.optimisers import minimise_mean
from ..methods.ridge import held_out_l2
from ..objectives.bit_flips import PSEUDOLIKELIHOOD
from ..optim.full_batch import Descent, Penalty
from ..runtime.rows import Rows
from .family import IsingFamily
from .graphs import Graph
from .model import IsingModel

LEAST_L2 = 1.0
_RIDGES = np.geomspace(1000, LEAST_L2, 7)
# With this many rows for each neighbour, a fit overfits by under 0.01 nats a column at any ridge.
_PLENTIFUL_ROWS = 50
_WIDE_EDGES = 1 << 16


def chosen_l2(rows: Rows, graph: Graph, l1: float, job: Job) -> float:
    """Return the ridge that best predicts held-out rows, unless the choice cannot matter."""
    if rows.total_weight >= _PLENTIFUL_ROWS * 2 * len(graph.edges) / graph.n_sites:
        return LEAST_L2
    path = partial(_path, graph.within(np.ones(graph.n_sites, bool), job.device), l1)
    return held_out_l2(rows, path, _RIDGES, job, is_wide=len(graph.edges) > _WIDE_EDGES)


def _path(graph: Graph, l1: float, rows: Rows, ridges: Array, job: Job) -> Iterator[IsingModel]:
    """Yield the fit at each ridge. Each starts where the last ended."""
    weight = rows.total_weight
    family = IsingFamily(graph, (weight * rows.means() + 0.5) / (weight + 1))
    mean = partial(PSEUDOLIKELIHOOD.mean, rows=rows.kept_on(job.device), engine=job.engine)
    joint, parameters = family.pair_marginals(mean), family.parameters(family.start())
    for l2 in ridges:
        penalty = Penalty(l2 / weight, l1 / weight)
        family.precondition(joint, penalty.l2, PSEUDOLIKELIHOOD.power)
        descent = Descent(family, family.point(*parameters), penalty)
        point = minimise_mean(mean, descent, job).parameters
        parameters = family.parameters(point)
        yield family.model(point, np.float32)
