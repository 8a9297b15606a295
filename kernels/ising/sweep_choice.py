"""Which of three kernels runs some Gibbs sweeps most quickly.

The kernels draw alike, so the choice decides only the speed. It rests on constants and not on
timings, because they round differently, and a seeded result must not depend on the machine's load.
"""

from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from ..layout import padded
from .few_chains import FEW
from .kept_fields import REFRESH

# A cold model's chains have mostly stopped flipping after so many sweeps.
SETTLING_STEPS = 8

# These are the shares of the updates that change a spin, in a warm model and in a cold one.
_WARM, _COLD = 0.35, 0.02
_PROBE_NANOSECONDS = 100_000  # Measuring that share takes two more calls.


class Kernel(Enum):
    """The sweeps of `couplings`, `few_chains` and `kept_fields`."""

    PANELS = auto()
    FEW_CHAINS = auto()
    KEPT_FIELDS = auto()


class Run(NamedTuple):
    """The sweeps that are wanted."""

    n_sites: int
    degree: float | None  # This is the mean for a graph, and None for a dense matrix.
    itemsize: int
    n_chains: int
    n_steps: int


def _nanoseconds(run: Run, flip_rate: float) -> dict[Kernel, float]:
    """Return a rough time for each kernel, from those for one site's update in one chain."""
    if run.degree is None:
        degree = float(run.n_sites)
        in_panel = run.itemsize * (0.1 + 0.003 * degree)
        flip = 10 + 0.014 * run.itemsize * degree
        refresh = 0.01 * run.itemsize * degree
        to_graph = 10_000 + 3 * degree**2  # `few_chains` takes the matrix in CSR form.
    else:
        degree = run.degree
        in_panel = run.itemsize * (0.1 + 0.006 * degree)
        flip = 20 + 0.6 * degree
        refresh = 3 + 0.8 * degree
        to_graph = 0
    in_vector = 3 + 0.1 * degree
    alone = 3 + flip_rate * flip + refresh / min(run.n_steps, REFRESH)
    n_updates = run.n_sites * run.n_steps
    return {
        Kernel.PANELS: n_updates * padded(run.n_chains) * in_panel,
        Kernel.FEW_CHAINS: n_updates * padded(run.n_chains, FEW) * in_vector + to_graph,
        Kernel.KEPT_FIELDS: n_updates * run.n_chains * alone,
    }


@lru_cache(maxsize=256)
def quickest(run: Run, flip_rate: float = _WARM) -> Kernel:
    """Return the kernel for some sweeps, of which there is at least one."""
    times = _nanoseconds(run, flip_rate)
    return min(times, key=times.__getitem__)


@lru_cache(maxsize=256)
def depends_on_flips(run: Run) -> bool:
    """Return whether another kernel would be much quicker if the chains turned out to be cold."""
    if run.n_steps < 4 * SETTLING_STEPS:
        return False
    times = _nanoseconds(run, _COLD)
    return 1.25 * min(times.values()) + _PROBE_NANOSECONDS < times[quickest(run)]
