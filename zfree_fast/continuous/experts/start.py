"""Where a product of experts starts: its directions, and the tail that each expert takes.

An expert with the wrong tail is at its best where the sources are most mixed. So they are first
unmixed by FastICA's fixed point (Hyvarinen 1999), which either tail attracts. For a heavy expert's
slope f, a source s is then a stable optimum if E[f'(s)] E[s ** 2] > E[s f(s)]. A Gaussian ties.
Of the two smooth heavy experts, such a source takes the likelier.
"""

import math

import numpy as np

from ...kernels.continuous.unmixing import MOST_FEATURES, fixed_point
from ...kernels.layout import Array
from ...methods.job import Job
from ...methods.table import DENOISING
from ...objectives.score_matching import Denoising
from ...runtime.rows import Rows
from ..fit import RealData
from .picard import padded_columns

# These limit the subsample's rows, and its rows x features ** 2.
_MOST_ROWS = 1 << 15
_MOST_WORK = 1 << 28
_ICA_MAX_ITER = 60
# FastICA stops when each direction's cosine with its last value is this near to 1.
_ICA_TOL = 1e-4
# The slope f(s) is tanh(_SLOPE * s), which lies between the logistic expert's and the flat one's.
_SLOPE = 1.13
# Student's expert must gain this many nats a row, since only the logistic's loss is convex in s.
_STUDENT_LEAD = 0.005


def starting_experts(data: RealData, count: int, expert: str, job: Job) -> tuple[Array, list[str]]:
    """Return the first weights for some whitened data, and each expert's name."""
    rng, width = job.stream(), data.rows.width
    weights = data.frame.unturned(np.linalg.qr(rng.standard_normal((count, width)))[0])
    if expert != "auto":
        return weights, [expert] * count
    columns, shares = _sample(data, rng, job)
    square = weights if count == width else _rotation(weights[:width])
    weights[:width] = _unmixed(square, columns, shares) * (width / count) ** 0.5
    sources = weights.astype(np.float32) @ columns
    sources *= _SLOPE / np.sqrt(sources**2 @ shares).clip(1e-30)[:, None]
    pulls = np.tanh(sources)
    margins = _SLOPE**2 * (1 - pulls**2 @ shares) - sources * pulls @ shares
    names = np.where(margins > 0, "logistic", "flat")
    # Student's experts mislead score matching on skewed sources, and NCE against a distant noise.
    if job.auto or job.method == "likelihood":
        names[(margins > 0) & (_student_gains(sources, shares) > _STUDENT_LEAD)] = "student"
    return weights, names.tolist()


def _student_gains(sources: Array, shares: Array) -> Array:
    """Return each source's mean log-density under Student's expert, less that under the logistic.

    Both are given the source's mean absolute value, which is near to their likeliest scales.
    """
    sizes = abs(sources)
    sizes /= (sizes @ shares).clip(1e-30)[:, None]
    student = math.log(3 / 8) - 2.5 * (np.log(1 + sizes**2 / 4) @ shares)
    slope = 2 * math.log(2)
    logistic = math.log(slope) - slope - 2 * (np.log(1 + np.exp(-slope * sizes)) @ shares)
    return student - logistic


def _sample(data: RealData, rng: np.random.Generator, job: Job) -> tuple[Array, Array]:
    """Return the columns of some rows as the method sees them, and those rows' shares."""
    rows = data.inner
    most = max(min(_MOST_ROWS, _MOST_WORK // rows.width**2), 8 * rows.width)
    if len(rows) > most:
        rows = Rows(rows.take(np.sort(rows.shuffled(rng, most))))
    else:
        rows = Rows(rows.take(slice(None)), rows.weights)
    if job.method == DENOISING:
        rows = Denoising(data.noise_spread).fixed_rows(rows, lambda: rng)
    return padded_columns(rows, np.float32)


def _unmixed(weights: Array, columns: Array, shares: Array) -> Array:
    """Return the rotation that FastICA reaches from another."""
    weighted = (columns * shares).T
    covariance = columns @ weighted  # which is only nearly the identity
    weights, is_narrow = weights.copy(), len(weights) <= MOST_FEATURES
    for _ in range(_ICA_MAX_ITER):
        cosine = fixed_point(weights, _SLOPE, columns, shares, covariance) if is_narrow else np.nan
        if math.isnan(cosine):  # BLAS and an SVD take any width, and any rank.
            pulls = (_SLOPE * weights).astype(np.float32) @ columns
            moved = np.tanh(pulls, out=pulls) @ weighted
            bends = _SLOPE * (1 - np.square(pulls, out=pulls) @ shares)
            before, weights = weights, _rotation(moved - bends[:, None] * weights @ covariance)
            cosine = abs(np.vecdot(before, weights)).min()
        if cosine > 1 - _ICA_TOL:
            break
    return weights


def _rotation(matrix: Array) -> Array:
    """Return the nearest orthogonal matrix."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right
