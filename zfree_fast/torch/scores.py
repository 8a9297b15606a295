"""Ranking and binary NCE on any model's scores."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels.nce.links import NceOptions
from ..losses.arguments import read_scores
from ..messages import ArgumentError
from ..objectives.candidates import score_losses
from . import formulas
from .arguments import formula_gradients, needs_formula, on_one_device, reduced, working_dtype
from .arrays import as_array, as_tensor, engine_for


@torch.library.custom_op("zfree_fast::score_loss", mutates_args=())
def score_loss(
    positive: Tensor,
    negative: Tensor,
    log_q_positive: Tensor,
    log_q_negative: Tensor,
    ranking: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's loss, and its gradients by the two scores."""
    with engine_for(positive) as engine:
        tensors, device = (positive, negative, log_q_positive, log_q_negative), engine.device
        scores = read_scores(tuple(as_array(device, each) for each in tensors), ranking, device)
        options, shares = NceOptions(ranking, False, negative.shape[1]), np.ones(len(positive))
        results = score_losses(options, *scores, shares, engine)
        losses, by_positive, by_negative = (as_tensor(each, positive.dtype) for each in results)
    by_positive.masked_fill_(~losses.isfinite(), math.nan)  # so that a scaler skips the step
    return losses, by_positive, by_negative


@score_loss.register_fake
def _(positive: Tensor, negative: Tensor, *_rest: Any) -> tuple[Tensor, ...]:
    return tuple(positive.new_empty(each.shape) for each in (positive, positive, negative))


def _formula(positive: Tensor, negative: Tensor, *rest: Any) -> Tensor:
    (log_q_positive, log_q_negative, ranking), (n_rows, count) = rest, negative.shape
    if 1 < count == n_rows:
        count = count - (negative.diagonal() == -math.inf).all().to(negative.dtype)
    scores = positive - log_q_positive.to(positive), negative - log_q_negative.to(negative)
    return formulas.nce(ranking, *scores, count)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.ranking = inputs[4]
    ctx.save_for_backward(*inputs[:4], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    positive, negative, *noise, by_positive, by_negative = ctx.saved_tensors
    if upstream is None:
        return (None,) * 5
    if torch.is_grad_enabled():
        scores = positive, negative
        found = formula_gradients(lambda *x: _formula(*x, *noise, ctx.ranking), scores, upstream)
        return *found, None, None, None
    return upstream * by_positive, upstream[:, None] * by_negative, None, None, None


score_loss.register_autograd(_backward, setup_context=_remember)


def _loss(ranking: bool, given: tuple[Any, ...], reduction: str) -> Tensor:
    positive, negative, log_q_positive, log_q_negative, weights = on_one_device(*given)
    shape, dtype = positive.shape, working_dtype(positive, negative)
    if not negative.ndim or negative.shape[:-1] != shape:
        raise ValueError(
            f"negative has shape {tuple(negative.shape)}, but positive has shape {tuple(shape)}. "
            "It must be the same, with a last axis of length K."
        )
    rows = positive.numel(), negative.shape[-1]
    noise = (
        log_q_positive.reshape(-1) if log_q_positive.shape == shape else log_q_positive,
        log_q_negative.reshape(rows) if log_q_negative.shape == negative.shape else log_q_negative,
    )
    scores = positive.reshape(-1).to(dtype), negative.reshape(rows).to(dtype)
    arguments = *scores, *(each.detach() for each in noise), ranking
    losses = _formula(*arguments) if needs_formula(*scores) else score_loss(*arguments)[0]
    return reduced(losses.reshape(shape), reduction, weights)


def ranking_nce_from_scores(
    positive: Tensor,
    negative: Tensor,
    log_q_positive: Any,
    log_q_negative: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the loss of `zfree_fast.losses.ranking_nce_from_scores`.

    The scores may have any leading axes: (...) and (..., K). A weight of 0 leaves out padding.
    ``reduction`` is as in `ranking_nce`.
    """
    given = positive, negative, log_q_positive, log_q_negative, sample_weight
    return _loss(True, given, reduction)


def binary_nce_from_scores(
    positive: Tensor,
    negative: Tensor,
    log_q_positive: Any,
    log_q_negative: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the loss of `zfree_fast.losses.binary_nce_from_scores`, as the ranking one does."""
    given = positive, negative, log_q_positive, log_q_negative, sample_weight
    return _loss(False, given, reduction)


def in_batch_nce(
    queries: Tensor,
    items: Tensor,
    log_q: Any,
    *,
    method: str = "ranking_nce",
    sample_weight: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the loss of a two-tower model, in which each row's negatives are the others' items.

    Parameters
    ----------
    queries, items : Tensor of shape (n_rows, width)
        Row i's context, and its observed item. The scores are their inner products.
    log_q : float or array-like of shape (n_rows,)
        The log of how often each row's item occurs in the data, as a share of all rows. Without it
        the scores learn p(item | context) / p(item), which slights the popular items.
    method : {"ranking_nce", "nce"}, default="ranking_nce"
        The second is binary NCE, for a model whose scores can sum to 1 in every context.
    sample_weight : array-like of shape (n_rows,), optional
        A non-negative weight for each row's loss.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows' losses.

    Examples
    --------
    >>> in_batch_nce(torch.zeros(4, 2), torch.zeros(4, 2), 0.0).exp()
    tensor(4.)
    """
    if method not in ("ranking_nce", "nce"):
        raise ArgumentError(f"method must be 'ranking_nce' or 'nce', not {method!r}.")
    queries, items, log_q = on_one_device(queries, items, log_q)
    if queries.ndim != 2 or queries.shape != items.shape or len(queries) < 2:
        raise ValueError(
            f"queries has shape {tuple(queries.shape)} and items {tuple(items.shape)}, but they "
            "must be matrices of one shape, with at least two rows so that there is a negative."
        )
    if log_q.shape not in ((), (len(items),)):
        raise ValueError(
            f"log_q has shape {tuple(log_q.shape)}, but there are {len(items)} rows. Pass the "
            "value for each row's item, as log_q[ids] gives it."
        )
    dtype = working_dtype(queries, items)
    scores = queries.to(dtype) @ items.to(dtype).T
    others = scores.diagonal_scatter(scores.new_full((len(scores),), -math.inf))
    given = scores.diagonal(), others, log_q, log_q, sample_weight
    return _loss(method == "ranking_nce", given, reduction)
