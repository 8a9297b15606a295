"""What a user's exponential family is fitted over: the data's range, its edges and the noise."""

from typing import NamedTuple

import numpy as np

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

# This many draws of the noise look for slanted edges.
_TRIAL_DRAWS = 1 << 14
# On a grid whose step is over this share of a column's spread, sums are far from integrals.
_COARSE_STEP = 1 / 3


class Domain(NamedTuple):
    """The parts that a method has a use for. With none, the domain is all of space."""

    gaussian: Frame | None = None  # the data's moments, for NCE's default noise
    support: Support | None = None  # for NCE
    edges: Edges | None = None  # for score matching


def given_domain(table: Table, rows: Rows, job: Job) -> Domain:
    """Return the range of some rows, if they are numbers, for NCE against a user's noise."""
    if not table.is_numeric:
        return Domain()
    noise = GivenNoise(job.noise, rows.width).checked(rows, table.names, job.repeatable_stream())
    return Domain(support=_support(Support.box(rows), rows, noise, job))


def nce_domain(rows: Rows, moments: Moments, job: Job) -> Domain:
    """Return the range of some rows, and their Gaussian, for NCE against the default noise."""
    moments.require_rank(", or pass noise=")
    gaussian, box = moments.whitened(), Support.box(rows)
    return Domain(gaussian, _support(box, rows, BoxedNoise(gaussian, box), job))


def score_domain(table: Table, rows: Rows, moments: Moments, noise_std: Array, job: Job) -> Domain:
    """Return the edges that score matching must allow for."""
    support = Support.box(rows)
    if not moments.flat.any():
        support = _support(support, rows, BoxedNoise(moments.whitened(), support), job)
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
    draws = noise.draws(_TRIAL_DRAWS, job.repeatable_stream()).take(slice(None))
    return box.cut(rows, draws.astype(np.float64))
