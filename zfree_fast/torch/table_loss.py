"""NCE on an embedding table, as a `FusedLoss`.

The forward pass leaves the table's gradient in factors, which the backward pass adds up. Rows whose
positive is ignored are left out before any work.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..kernels.layout import Array
from ..kernels.nce.links import NceOptions
from ..kernels.nce.sampled import Factors
from ..losses.arguments import check_ids, read_candidates, shares_of
from ..objectives.candidates import by_table, contrast
from ..runtime.threads import Threads
from . import formulas
from .arguments import reduced
from .arrays import as_arrays, as_tables, as_tensor, combined, on_host, spoil
from .fused import FusedLoss, Inputs, Options


class _Pending(NamedTuple):
    """What the forward pass leaves for the backward one."""

    parameters: Inputs
    sparse: bool
    kept: Array | None = None  # a mask of the rows, unless none is ignored
    queries: Any = None  # of the rows that are kept
    factors: Factors | None = None  # None if every row is ignored


class _TableLoss(FusedLoss):
    """Its inputs are queries, items, bias, positives, negatives, log q and weights."""

    n_parameters = 3
    has_large_gradients = True

    def evaluate(self, options: Options, inputs: Inputs, engine: Threads) -> tuple[Any, _Pending]:
        device, weights = engine.device, inputs[6]
        queries, items, bias = as_tables(device, inputs[:3])
        positives, negatives, log_q = as_arrays(device, inputs[3:6])
        n_rows = len(positives)
        ranking, is_each = options.method == "ranking_nce", options.reduction == "none"
        kept = positives != options.ignore_index
        if not (n_kept := int(np.count_nonzero(kept))):
            return np.zeros(n_rows) if is_each else 0.0, _Pending(inputs[:3], options.sparse)
        if n_kept < n_rows:
            queries, positives = queries[kept], positives[kept]
            negatives = negatives[kept] if negatives.ndim == 2 else negatives
            weights = None if weights is None else weights[as_tensor(kept)]
        try:
            table, rows = read_candidates(queries, items, bias, positives, negatives, log_q, device)
            link = NceOptions(ranking, options.mask_hits, n_negatives=negatives.shape[-1])
            shares = shares_of(on_host(weights), n_kept, options.reduction)
            factors = contrast(link, table, rows, shares, engine)
            result, is_finite = combined(factors.losses, shares, options.reduction, device)
            if not is_finite:
                check_ids(table.log_q, rows)
                spoil(factors.losses, factors.by_query, factors.by_score)
        except ValueError as error:
            if n_kept < n_rows:
                error.add_note(f"Rows are counted without the {n_rows - n_kept} that are ignored.")
            raise
        if n_kept == n_rows:
            return result, _Pending(inputs[:3], options.sparse, None, rows.queries, factors)
        result = _with_zeros(result, device.get(kept)) if is_each else result
        return result, _Pending(inputs[:3], options.sparse, kept, rows.queries, factors)

    def gradients(self, pending: _Pending, scale: float, n_wanted: int, engine: Threads) -> Any:
        queries, items, bias = pending.parameters
        if (factors := pending.factors) is None:
            no_rows = queries.new_empty(0, dtype=torch.int64)
            zeros = [
                _spread(each, no_rows, each[:0].clone(), pending.sparse) for each in (items, bias)
            ]
            return [torch.zeros_like(queries), *zeros][:n_wanted]
        if scale != 1:
            for each in factors.by_query, factors.by_score, factors.by_shared:
                each *= scale
        by_query = as_tensor(_with_zeros(factors.by_query, pending.kept))
        if n_wanted < 2:
            return [by_query][:n_wanted]
        # The CPU's kernel can write bfloat16. Otherwise only the rows touched are converted.
        dtype = queries.dtype
        in_bfloat16 = items.dtype is torch.bfloat16 and dtype is torch.float32 and items.is_cpu
        by_rows = pending.sparse or not (items.dtype is dtype or in_bfloat16)
        found = by_table(
            factors,
            pending.queries,
            items.shape[0],
            engine,
            sparse=by_rows,
            in_bfloat16=in_bfloat16,
        )
        count = int(found.n_rows[0]) if by_rows else None
        by_item, by_bias = as_tensor(found.by_item[:count]), as_tensor(found.by_bias[:count])
        by_item = by_item.view(torch.bfloat16) if in_bfloat16 else by_item
        if by_rows:
            rows = as_tensor(found.rows[:count])
            by_item = _spread(items, rows, by_item, pending.sparse)
            by_bias = _spread(bias, rows, by_bias, pending.sparse) if n_wanted > 2 else by_bias
        elif bias.dtype is not dtype:
            by_bias = by_bias.to(bias.dtype)
        return [by_query, by_item, by_bias][:n_wanted]

    def formula(self, options: Options, inputs: Inputs) -> Tensor:
        queries, items, bias, positives, negatives, log_q, weights = inputs
        # In a narrower dtype, ignore_index would wrap around, and bytes would index as a mask.
        if not (positives.is_floating_point() or negatives.is_floating_point()):
            positives, negatives = positives.long(), negatives.long()
        kept = positives != options.ignore_index
        queries = torch.where(kept[:, None], queries, 0)
        positives = torch.where(kept, positives, 0)
        if negatives.ndim == 2:
            negatives = torch.where(kept[:, None], negatives, 0)

        def embeddings(ids: Tensor) -> Tensor:
            return embedding(ids, items).to(queries.dtype)

        def offsets(ids: Tensor) -> Tensor:
            return (bias[ids] - log_q[ids]).to(queries.dtype)

        drawn = embeddings(negatives)
        products = (drawn @ queries[..., None])[..., 0] if drawn.ndim == 3 else queries @ drawn.T
        positive = (queries * embeddings(positives)).sum(dim=1) + offsets(positives)
        positive = torch.where(kept, positive, 0)
        negative = torch.where(kept[:, None], products + offsets(negatives), 0)
        if options.mask_hits:
            negative = negative.masked_fill(negatives == positives[:, None], -math.inf)
        losses = formulas.nce(options.method, positive, negative, negative.shape[1])
        return reduced(
            losses, options.reduction, kept.double() if weights is None else kept * weights
        )


table_loss = _TableLoss("table_loss")


def _with_zeros(values: Array, kept: Array | None) -> Array:
    """Return the values of the rows that are kept, with zeros for the others."""
    if kept is None:
        return values
    whole = np.zeros_like(values, shape=(len(kept), *values.shape[1:]))
    whole[kept] = values
    return whole


def _spread(parameter: Tensor, rows: Tensor, values: Tensor, sparse: bool) -> Tensor:
    """Return a gradient from some of its rows. Only a leaf's can be sparse."""
    values = values.to(parameter.dtype)
    if not (sparse and parameter.is_leaf):
        return values.new_zeros(parameter.shape).index_copy_(0, rows, values)
    return torch.sparse_coo_tensor(
        rows[None].clone(), values, parameter.shape, is_coalesced=True, check_invariants=False
    )
