"""The operators behind NCE on an embedding table, and their derivatives.

The first takes the loss, and leaves the table's gradient in factors, which the second adds up. Rows
whose positive is ignored are left out before any work. The factors' shapes must not depend on how
many those are, so the rest come first and zeros follow.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import Factors
from ..losses.arguments import check_ids, read_candidates
from ..objectives.candidates import by_table, contrast
from . import formulas
from .arguments import formula_gradients
from .arrays import as_array, as_table, as_tensor, engine_for


def _filled_out(tensor: Tensor, length: int) -> Tensor:
    extra = length - len(tensor)
    return torch.cat([tensor, tensor.new_zeros(extra, *tensor.shape[1:])]) if extra else tensor


def _blank(queries: Tensor, negatives: Tensor, each_row: bool) -> list[Tensor]:
    """Return `table_loss`'s results, as they are if no row is kept."""
    (n_rows, width), count, own = queries.shape, negatives.shape[-1], negatives.ndim == 2
    shapes = (n_rows,) * each_row, (n_rows, width), (n_rows, count * own + 1)
    results = [queries.new_zeros(shape) for shape in (*shapes, (0 if own else count, width + 1))]
    return [*results, queries.new_zeros(n_rows + negatives.numel(), dtype=torch.int64)]


@torch.library.custom_op("zfree_fast::table_loss", mutates_args=())
def table_loss(
    queries: Tensor,
    items: Tensor,
    bias: Tensor | None,
    positives: Tensor,
    negatives: Tensor,
    log_q: Tensor,
    shares: Tensor,
    kept: Tensor,
    ranking: bool,
    mask_hits: bool,
    each_row: bool,
    sparse: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the kept rows' losses times ``shares``, or their sum, and the rest of `Factors`."""
    n_rows, n_entries, dtype = len(queries), len(queries) + negatives.numel(), queries.dtype
    if not (n_kept := int(kept.sum())):
        return tuple(_blank(queries, negatives, each_row))
    if n_kept < n_rows:
        queries, positives, shares = queries[kept], positives[kept], shares[kept]
        negatives = negatives[kept] if negatives.ndim == 2 else negatives
    bias = items.new_zeros(items.shape[:1]) if bias is None else bias
    with engine_for(queries) as engine:
        device, options = engine.device, NceOptions(ranking, mask_hits, negatives.shape[-1])
        arrays = [as_table(device, x) for x in (queries, items, bias, positives, negatives)]
        noise = as_array(device, log_q)
        try:
            table, rows = read_candidates((*arrays, noise), device)
            factors = contrast(options, table, rows, as_array(device, shares), engine)
            losses, entries = as_tensor(factors.losses), as_tensor(factors.entries)
            by_query, by_score, by_shared = (as_tensor(each) for each in factors[1:4])
            if not (finite := losses.isfinite()).all():
                check_ids(table.log_q, positives=rows[1], negatives=rows[2])
                by_query[~finite] = by_score[~finite] = math.nan  # so that a scaler skips the step
        except ValueError as error:
            if n_kept < n_rows:
                error.add_note(f"Rows are counted without the {n_rows - n_kept} that are ignored.")
            raise
    terms = losses * shares
    if n_kept < n_rows:
        by_query = by_query.new_zeros(n_rows, by_query.shape[1]).index_put_((kept,), by_query)
        terms = terms.new_zeros(n_rows).index_put_((kept,), terms)
    padded = _filled_out(by_score, n_rows), by_shared, _filled_out(entries, n_entries)
    return (terms if each_row else terms.sum()).to(dtype), by_query, *padded


@table_loss.register_fake
def _(queries: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(_blank(queries, rest[3], rest[-2]))


def _table_gradient(
    queries: Tensor,
    kept: Tensor,
    parts: tuple[Tensor, ...],
    table: tuple[int, torch.dtype],
    sparse: bool,
) -> list[Tensor]:
    """Return the items that were touched, if ``sparse``, and the gradients by table and bias."""
    (by_score, by_shared, entries), (n_items, dtype), n_kept = parts, table, int(kept.sum())
    if not n_kept:
        height = 0 if sparse else n_items
        by_item = queries.new_zeros(height, queries.shape[1], dtype=dtype)
        return [entries[:0], by_item, queries.new_zeros(height)]
    entries = entries[: n_kept * by_score.shape[1] + len(by_shared)]
    queries = queries[kept] if n_kept < len(kept) else queries
    in_bfloat16 = (dtype, queries.dtype) == (torch.bfloat16, torch.float32) and queries.is_cpu
    converts = dtype != queries.dtype and not in_bfloat16  # then only the rows that were touched
    options = {"sparse": sparse or converts, "in_bfloat16": in_bfloat16}
    with engine_for(queries) as engine:
        tensors = queries, by_score[:n_kept], by_shared, entries
        own, *rest = (as_array(engine.device, each.contiguous()) for each in tensors)
        *found, count = by_table(Factors(own, own, *rest), own, n_items, engine, **options)
        rows, by_item, by_bias = (as_tensor(x[: int(count[0])] if len(count) else x) for x in found)
    sums = by_item.view(dtype) if in_bfloat16 else by_item.to(dtype), by_bias
    return [
        rows,
        *(_spread(rows, x, n_items, False) if converts and not sparse else x for x in sums),
    ]


@torch.library.custom_op("zfree_fast::table_gradient", mutates_args=())
def table_gradient(
    queries: Tensor,
    kept: Tensor,
    by_score: Tensor,
    by_shared: Tensor,
    entries: Tensor,
    n_items: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Return the dense gradients by the table, in a dtype, and by the bias."""
    parts = by_score, by_shared, entries
    _, by_item, by_bias = _table_gradient(queries, kept, parts, (n_items, dtype), sparse=False)
    return by_item, by_bias


@table_gradient.register_fake
def _(queries: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    n_items, dtype = rest[-2:]
    return queries.new_empty(n_items, queries.shape[1], dtype=dtype), queries.new_empty(n_items)


def table_formula(queries: Tensor, items: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    """Return `table_loss`'s first result, in plain PyTorch."""
    positives, negatives, log_q, shares, kept, ranking, mask_hits, each_row, _ = rest
    queries, positives = torch.where(kept[:, None], queries, 0), torch.where(kept, positives, 0)
    negatives = torch.where(kept[:, None], negatives, 0) if negatives.ndim == 2 else negatives

    def parts(ids: Tensor) -> tuple[Tensor, Tensor]:
        offsets = -log_q[ids] if bias is None else bias[ids] - log_q[ids]
        return embedding(ids, items).to(queries.dtype), offsets.to(queries.dtype)

    (chosen, own_offsets), (drawn, offsets) = parts(positives), parts(negatives)
    positive = (queries * chosen).sum(dim=1) + own_offsets
    negative = (drawn @ queries[..., None])[..., 0] if drawn.ndim == 3 else queries @ drawn.T
    positive, negative = (
        torch.where(kept, positive, 0),
        torch.where(kept[:, None], negative + offsets, 0),
    )
    if mask_hits:
        negative = negative.masked_fill(negatives == positives[:, None], -math.inf)
    terms = formulas.nce(ranking, positive, negative, negative.shape[1]) * shares
    return (terms if each_row else terms.sum()).to(queries.dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.settings = inputs[8:]
    # The gradient of a table that was computed, as a normalised one is, has to be dense.
    ctx.sparse = [inputs[-1] and each is not None and each.is_leaf for each in inputs[1:3]]
    ctx.save_for_backward(*inputs[:8], *() if inputs[-2] else output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    queries, items, bias, positives, negatives, log_q, shares, kept, *factors = ctx.saved_tensors
    fixed, wanted, nothing = (positives, negatives, log_q), ctx.needs_input_grad, (None,) * 9
    if upstream is None:
        return None, None, None, *nothing
    if torch.is_grad_enabled():

        def formula(*parameters: Any) -> Tensor:
            return table_formula(*parameters, *fixed, shares, kept, *ctx.settings)

        return *formula_gradients(formula, (queries, items, bias), upstream), *nothing
    if factors:
        by_query, by_score, by_shared = (upstream * each for each in factors[:3])
    else:  # each row's loss has its own upstream gradient, which the kernels take as a weight
        factors = table_loss(queries, items, bias, *fixed, shares * upstream, kept, *ctx.settings)[
            1:
        ]
        by_query, by_score, by_shared = factors[:3]
    gradients, parts = [None, None], (by_score, by_shared, factors[3])
    if any(is_sparse and want for is_sparse, want in zip(ctx.sparse, wanted[1:3], strict=True)):
        rows, *sums = _table_gradient(queries, kept, parts, (len(items), items.dtype), sparse=True)
        gradients = [
            None if like is None else _spread(rows, values.to(like.dtype), len(like), is_sparse)
            for values, like, is_sparse in zip(sums, (items, bias), ctx.sparse, strict=True)
        ]
    elif any(wanted[1:3]):
        gradients = list(table_gradient(queries, kept, *parts, len(items), items.dtype))
    pairs = zip((by_query, *gradients), wanted, strict=False)
    return *(each if want else None for each, want in pairs), *nothing


def _spread(rows: Tensor, values: Tensor, n_items: int, sparse: bool) -> Tensor:
    shape = n_items, *values.shape[1:]
    if not sparse:
        return values.new_zeros(shape).index_copy_(0, rows, values)
    options = {"is_coalesced": True, "check_invariants": False}
    return torch.sparse_coo_tensor(rows[None].clone(), values, shape, **options)


table_loss.register_autograd(_backward, setup_context=_remember)
