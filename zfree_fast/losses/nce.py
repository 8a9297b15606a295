"""Ranking and binary noise-contrastive estimation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..inputs.weights import read_weights
from ..kernels.layout import Array
from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import weighted_total
from ..kernels.placement import on_device_of
from ..objectives.candidates import by_table, contrast, score_losses
from ..runtime.threads import Threads
from .arguments import check_ids, check_log_q, non_finite, read_candidates, read_scores, shares_of


def _on_table(
    queries: Any,
    items: Any,
    bias: Any,
    positives: Any,
    negatives: Any,
    log_q: Any,
    sample_weight: Any,
    *,
    ranking: bool,
    mask_hits: bool,
    sparse: bool,
) -> tuple[float, tuple[Array, Any, Any]]:
    with (
        on_device_of(queries, items, bias, positives, negatives, log_q, sample_weight) as device,
        Threads(device=device) as engine,
    ):
        items, rows = read_candidates(queries, items, bias, positives, negatives, log_q, device)
        n_rows = len(rows.queries)
        options = NceOptions(ranking, bool(mask_hits), rows.negatives.shape[-1])
        shares = shares_of(read_weights(sample_weight, n_rows), n_rows)
        factors = contrast(options, items, rows, shares, engine)
        touched, by_item, by_bias, n_touched = by_table(
            factors, rows.queries, len(items.table), engine, sparse=bool(sparse)
        )
        losses, n_touched = device.get_all(factors.losses, n_touched)
        if not math.isfinite(loss := weighted_total(losses, shares)):
            check_ids(items.log_q, rows)
            used = np.union1d(device.get(rows.positives), device.get(rows.negatives))
            parameters = {"queries": rows.queries, "items": items.table, "bias": items.bias}
            raise non_finite(parameters, {"items": used, "bias": used}, device)
    if not sparse:
        return loss, (factors.by_query, by_item, by_bias)
    touched, by_item, by_bias = (each[: n_touched[0]] for each in (touched, by_item, by_bias))
    return loss, (factors.by_query, (touched, by_item), (touched, by_bias))


def _on_scores(
    positive: Any,
    negative: Any,
    log_q_positive: Any,
    log_q_negative: Any,
    sample_weight: Any,
    *,
    ranking: bool,
) -> tuple[float, tuple[Array, Array]]:
    with (
        on_device_of(positive, negative, log_q_positive, log_q_negative, sample_weight) as device,
        Threads(device=device) as engine,
    ):
        scores = read_scores(ranking, positive, negative, log_q_positive, log_q_negative, device)
        n_rows, count = scores.negative.shape
        shares = shares_of(read_weights(sample_weight, n_rows), n_rows)
        options = NceOptions(ranking, mask_hits=False, n_negatives=count)
        losses, by_positive, by_negative = score_losses(options, scores, shares, engine)
        if not math.isfinite(loss := weighted_total(device.get(losses), shares)):
            check_log_q("log_q_positive", log_q_positive)
            check_log_q("log_q_negative", log_q_negative)
            raise non_finite({"positive": scores.positive, "negative": scores.negative}, {}, device)
    return loss, (by_positive, by_negative)


def ranking_nce(
    queries: ArrayLike,
    items: ArrayLike,
    bias: ArrayLike,
    positives: ArrayLike,
    negatives: ArrayLike,
    log_q: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask_hits: bool = False,
    sparse: bool = False,
) -> tuple[float, tuple[Array, Any, Any]]:
    """Return the ranking NCE loss of a dot-product model, and its gradients.

    With ``s(y) = query @ items[y] + bias[y] - log_q[y]``, a row's loss is
    ``logsumexp(s(positive), s(negative 1), ..., s(negative K)) - s(positive)``. For any K, its
    optimum has ``p(y | query)`` in proportion to ``exp(query @ items[y] + bias[y])``.

    Parameters
    ----------
    queries : array-like of shape (n_samples, width)
        Each row's context vector.
    items : array-like of shape (n_items, width)
        The embedding table. It is read in place if it is C-ordered and of the working dtype.
    bias : array-like of shape (n_items,)
        The items' biases.
    positives : array-like of int, of shape (n_samples,)
        The observed items.
    negatives : array-like of int, of shape (n_samples, K) or (K,)
        Independent draws from q, with replacement: for each row, or shared by all.
    log_q : array-like of shape (n_items,)
        The log of each item's probability in one draw, as `zfree_fast.AliasSampler` gives it.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights for the mean.
    mask_hits : bool, default=False
        Whether to drop the negatives that equal their row's positive. **This biases the fit**
        towards frequent items: with K = 5 and p = q = (0.7, 0.2, 0.1), the optimum is
        (0.842, 0.108, 0.050). Use it only to reproduce other software.
    sparse : bool, default=False
        Whether the gradients by ``items`` and ``bias`` are each ``(rows, values)``, for the sorted,
        distinct ids in the batch. The cost then does not grow with ``n_items``.

    Returns
    -------
    loss : float
        The mean over rows.
    gradients : tuple
        By ``queries``, ``items`` and ``bias``.

    Examples
    --------
    >>> import numpy as np
    >>> items, bias, log_q = np.zeros((4, 2)), np.zeros(4), np.log([0.25] * 4)
    >>> loss, gradients = ranking_nce([[1, 0]], items, bias, [3], [0], log_q, sparse=True)
    >>> round(loss, 4), gradients[2]
    (0.6931, (array([0, 3]), array([ 0.5, -0.5])))
    """
    return _on_table(
        queries,
        items,
        bias,
        positives,
        negatives,
        log_q,
        sample_weight,
        ranking=True,
        mask_hits=mask_hits,
        sparse=sparse,
    )


def binary_nce(
    queries: ArrayLike,
    items: ArrayLike,
    bias: ArrayLike,
    positives: ArrayLike,
    negatives: ArrayLike,
    log_q: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask_hits: bool = False,
    sparse: bool = False,
) -> tuple[float, tuple[Array, Any, Any]]:
    """Return the binary NCE loss of a dot-product model, and its gradients.

    With ``l(y) = query @ items[y] + bias[y] - log_q[y] - log K``, a row's loss is
    ``softplus(-l(positive)) + sum(softplus(l(negatives)))``. It is consistent only if the model can
    make its own scores sum to 1 in every context. `ranking_nce` needs no such thing.

    The arguments and results are those of `ranking_nce`, and ``mask_hits`` biases this loss too.
    """
    return _on_table(
        queries,
        items,
        bias,
        positives,
        negatives,
        log_q,
        sample_weight,
        ranking=False,
        mask_hits=mask_hits,
        sparse=sparse,
    )


def ranking_nce_from_scores(
    positive: ArrayLike,
    negative: ArrayLike,
    log_q_positive: ArrayLike,
    log_q_negative: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, tuple[Array, Array]]:
    """Return the loss of `ranking_nce` for any model's scores, and its gradients.

    Parameters
    ----------
    positive : array-like of shape (n_samples,)
        The log of each observation's unnormalised probability, with no correction.
    negative : array-like of shape (n_samples, K)
        The scores of the noise draws, likewise uncorrected. A score of ``-inf`` drops its negative.
    log_q_positive : float or array-like of shape (n_samples,)
        The noise's log-probability or log-density at each observation.
    log_q_negative : float or array-like of shape (n_samples, K) or (K,)
        The noise's log-probability or log-density at each noise draw.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights for the mean.

    Returns
    -------
    loss : float
        The mean over rows.
    gradients : tuple
        By ``positive`` and ``negative``.

    Examples
    --------
    >>> loss, (by_positive, by_negative) = ranking_nce_from_scores([0.0], [[0.0] * 3], 0, 0)
    >>> round(loss, 4), by_positive, by_negative
    (1.3863, array([-0.75]), array([[0.25, 0.25, 0.25]]))
    """
    return _on_scores(
        positive, negative, log_q_positive, log_q_negative, sample_weight, ranking=True
    )


def binary_nce_from_scores(
    positive: ArrayLike,
    negative: ArrayLike,
    log_q_positive: ArrayLike,
    log_q_negative: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, tuple[Array, Array]]:
    """Return the loss of `binary_nce` for any model's scores, and its gradients.

    The arguments and results are those of `ranking_nce_from_scores`. K counts the negatives whose
    score is ``-inf``, as draws that the model rules out. But a square matrix with ``-inf`` all
    along its diagonal is a batch's scores against itself, and then K is ``n_samples - 1``.
    """
    return _on_scores(
        positive, negative, log_q_positive, log_q_negative, sample_weight, ranking=False
    )
