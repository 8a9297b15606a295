"""What a user's exponential family is fitted over: the data's range, its edges and the noise."""

from typing import Any, NamedTuple

import numpy as np

from ...inputs.labels import by_label
from ...inputs.tables import Table
from ...kernels.layout import Array
from ...methods.job import Job
from ...methods.noise import GivenNoise, Source
from ...methods.table import DENOISING
from ...runtime.rows import Rows
from ..moments import Frame, Moments
from .boxed_noise import BoxedNoise
from .edges import Edges
from .support import Support

# So many draws of the noise for each row look for slanted edges, within these limits.
_TRIALS_PER_ROW = 4
_FEWEST_TRIALS, _MOST_TRIALS = 1 << 10, 1 << 14
# On a grid whose step is over this share of a column's spread, sums are far from integrals.
_COARSE_STEP = 1 / 3


class Domain(NamedTuple):
    """The parts that a method has a use for. With none, the domain is all of space."""

    gaussian: Frame | None = None  # the data's moments, for NCE's default noise
    support: Support | None = None  # for NCE
    edges: Edges | None = None  # for score matching


def read_support(support: Any, box: Support, table: Table) -> Array:
    """Return the low ends and the high ends that a user stated, which must hold the rows' box."""
    ends = [np.asarray(by_label(end, table.names, "support")) for end in support]
    if any(end.dtype.kind not in "iuf" or end.shape not in ((), box.low.shape) for end in ends):
        raise ValueError(
            f"Each end of support must be a number, or one for each of the {len(box.low)} "
            f"features, not {support!r}."
        )
    low, high = stated = np.array([np.full(len(box.low), end, np.float64) for end in ends])
    if len(outside := np.flatnonzero(~((low <= box.low) & (box.high <= high)))):
        raise ValueError(f"These columns of X leave the support: {table.listing(outside)}.")
    return stated


def given_domain(
    table: Table, rows: Rows, box: Support, job: Job, stated: Support | None
) -> Domain:
    """Return the region of some numeric rows, for NCE against a user's noise."""
    noise = GivenNoise(job.noise, rows.width).checked(rows, table.names, job.repeatable_stream())
    return Domain(support=stated or _support(box, rows, noise, job))


def nce_domain(
    rows: Rows, moments: Moments, box: Support, job: Job, stated: Support | None
) -> Domain:
    """Return the region of some rows, and their Gaussian, for NCE against the default noise."""
    moments.require_rank(", or pass noise=")
    gaussian = moments.whitened()
    return Domain(gaussian, stated or _support(box, rows, BoxedNoise(gaussian, box), job))


def score_domain(
    table: Table,
    rows: Rows,
    moments: Moments,
    noise_std: Array,
    box: Support,
    job: Job,
    stated: Support | None,
) -> Domain:
    """Return the edges that score matching must allow for."""
    support = stated or box
    if not (stated or moments.flat.any()):
        support = _support(box, rows, BoxedNoise(moments.whitened(), box), job)
    edges = Edges.of(support, rows, moments, noise_std if job.method == DENOISING else None)
    coarse = edges.normals.any(axis=0) & (support.steps > _COARSE_STEP * moments.scales)
    if coarse.any():
        raise ValueError(
            "Score matching needs continuous values, but these columns of X take a few evenly "
            f"spaced ones: {table.listing(np.flatnonzero(coarse))}. Use method='nce'."
        )
    return Domain(edges=edges if len(edges.offsets) else None)


def _support(box: Support, rows: Rows, noise: Source, job: Job) -> Support:
    if rows.width == 1:
        return box
    wanted = _TRIALS_PER_ROW * max(len(rows), rows.total_weight)
    count = int(min(max(wanted, _FEWEST_TRIALS), _MOST_TRIALS))
    draws = noise.draws(count, job.repeatable_stream()).take(slice(None))
    return box.cut(rows, draws.astype(np.float64))
