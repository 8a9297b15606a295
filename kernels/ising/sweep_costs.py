"""Rough nanoseconds that each kernel takes to update one site in all of a block's chains.

The kernels draw alike, so these decide only the speed. They are constants and not timings, because
the kernels round differently, and a seeded result must not depend on the machine's load.
"""

from typing import NamedTuple

from ..layout import padded
from .few_chains import FEW
from .kept_fields import REFRESH

USUAL_FLIP_RATE = 0.35  # About this share of a warm model's updates change the spin.


class Run(NamedTuple):
    """The sweeps that are wanted."""

    n_chains: int
    n_steps: int
    flip_rate: float
    itemsize: int


class Costs(NamedTuple):
    """The costs of the sweeps in `couplings`, `few_chains` and `kept_fields`."""

    panels: float
    few_chains: float
    kept_fields: float


def complete_costs(run: Run, n_sites: int) -> Costs:
    """Return the costs for a dense matrix. `few_chains` would first need it in CSR form."""
    row_bytes = n_sites * run.itemsize
    flip, refresh = 10 + 0.014 * row_bytes, 0.01 * row_bytes
    return Costs(
        panels=padded(run.n_chains) * (0.1 * run.itemsize + 0.004 * row_bytes),
        few_chains=_few_chains(run, n_sites) + 3 * n_sites / run.n_steps,
        kept_fields=_kept_fields(run, flip, refresh),
    )


def graph_costs(run: Run, degree: float) -> Costs:
    """Return the costs for a graph of some mean degree."""
    return Costs(
        panels=padded(run.n_chains) * run.itemsize * (0.11 + 0.006 * degree),
        few_chains=_few_chains(run, degree),
        kept_fields=_kept_fields(run, flip=20 + 0.6 * degree, refresh=3 + 0.8 * degree),
    )


def _few_chains(run: Run, degree: float) -> float:
    return -(-run.n_chains // FEW) * (20 + 0.8 * degree)


def _kept_fields(run: Run, flip: float, refresh: float) -> float:
    return run.n_chains * (3 + run.flip_rate * flip + refresh / min(run.n_steps, REFRESH))
