"""The NCE losses of `zfree_fast.losses` as differentiable PyTorch functions.

Each returns a scalar tensor. Contiguous float32 and float64 tensors are read in place, and half
precision is computed in float32. Ids, log q and weights may also be arrays, and get no gradient.
CUDA tensors are worked on in their current stream. There are no second derivatives.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .engines.threads import Threads
from .kernels.device import CPU, Device
from .kernels.placement import named
from .losses.nce import score_loss, table_loss

__all__ = ["binary_nce", "binary_nce_from_scores", "ranking_nce", "ranking_nce_from_scores"]


@contextmanager
def _on_device_of(values: tuple[Any, ...]) -> Iterator[Device]:
    """Yield the tensors' device. On a GPU, our work joins PyTorch's current stream."""
    tensors = [each for each in values if isinstance(each, Tensor)]
    if all(each.is_cpu for each in tensors):
        yield CPU
        return
    places = {each.device for each in tensors if each.requires_grad or not each.is_cpu}
    if len(places) > 1 or next(iter(places)).type != "cuda":
        raise ValueError(
            f"The tensors are on {sorted(map(str, places))}, but these losses run on the CPU or on "
            "one CUDA device."
        )
    device, place = named("cuda"), places.pop()
    on_card = tuple(each.detach() for each in tensors if each.is_cuda)
    stream = torch.cuda.current_stream(place).cuda_stream
    with torch.cuda.device(place), device.card_of(on_card), device.using_stream(stream):
        yield device


def _array(device: Device, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.detach()
    value = value.float() if value.dtype in (torch.float16, torch.bfloat16) else value
    return device.put(value) if value.is_cuda else value.numpy()


class _OnTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[bool, Any, bool, bool], *arrays: Any) -> Tensor:
        ranking, sample_weight, mask_hits, ctx.sparse = settings
        with _on_device_of(arrays) as device, Threads(device=device) as engine:
            *inputs, weights = (_array(device, each) for each in (*arrays, sample_weight))
            ctx.result = table_loss(ranking, tuple(inputs), weights, mask_hits, engine)
            loss = torch.from_dlpack(ctx.result.by_query).new_tensor(ctx.result.loss)
        # The backward pass reads the queries again, so PyTorch must notice if they change.
        ctx.save_for_backward(arrays[0] if isinstance(arrays[0], Tensor) else None)
        ctx.n_items = len(arrays[1])
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        _, result, wanted = ctx.saved_tensors, ctx.result, ctx.needs_input_grad[1:4]
        with _on_device_of((scale,)) as device, Threads(device=device) as engine:
            gradients = [scale * torch.from_dlpack(result.by_query), None, None]
            if any(wanted[1:]):
                arrays = result.by_table(engine, sparse=ctx.sparse, scale=scale.item())
                gradients[1:] = map(_owned, arrays)
                if ctx.sparse:
                    gradients[1:] = [_sparse(result.rows, x, ctx.n_items) for x in gradients[1:]]
        kept = (each if want else None for each, want in zip(gradients, wanted, strict=True))
        return None, *kept, None, None, None


def _owned(array: Any) -> Tensor:
    """Return a gradient as a tensor. CuPy's pool cannot see PyTorch use it in another stream."""
    tensor = torch.from_dlpack(array)
    return tensor.clone() if tensor.is_cuda else tensor


def _sparse(rows: Any, values: Any, n_items: int) -> Tensor:
    parts = torch.from_dlpack(rows)[None].clone(), values, (n_items, *values.shape[1:])
    return torch.sparse_coo_tensor(*parts, is_coalesced=True, check_invariants=False)


class _OnScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ranking: bool, sample_weight: Any, *arrays: Any) -> Tensor:
        with _on_device_of(arrays) as device:
            *inputs, weights = (_array(device, each) for each in (*arrays, sample_weight))
            loss, gradients = score_loss(ranking, tuple(inputs), weights)
            by_positive, by_negative = map(torch.from_dlpack, gradients)
        ctx.save_for_backward(by_positive, by_negative)
        return by_positive.new_tensor(loss)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.needs_input_grad[2:4], strict=True)
        return None, None, *(scale * each if want else None for each, want in pairs), None, None


def ranking_nce(
    queries: Tensor,
    items: Tensor,
    bias: Tensor,
    positives: Any,
    negatives: Any,
    log_q: Any,
    *,
    sample_weight: Any = None,
    mask_hits: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.ranking_nce`, whose arguments these are.

    With ``sparse=True``, ``items`` and ``bias`` get sparse gradients, for an optimiser such as
    ``SparseAdam``. ``mask_hits=True`` biases the fit towards frequent items.

    Examples
    --------
    >>> items, bias = torch.zeros(4, 2), torch.zeros(4, requires_grad=True)
    >>> ranking_nce(torch.ones(1, 2), items, bias, [3], [0], torch.zeros(4)).backward()
    >>> bias.grad
    tensor([ 0.5000,  0.0000,  0.0000, -0.5000])
    """
    settings = True, sample_weight, mask_hits, sparse
    return _OnTable.apply(settings, queries, items, bias, positives, negatives, log_q)


def binary_nce(
    queries: Tensor,
    items: Tensor,
    bias: Tensor,
    positives: Any,
    negatives: Any,
    log_q: Any,
    *,
    sample_weight: Any = None,
    mask_hits: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.binary_nce`. The options are as in `ranking_nce`."""
    settings = False, sample_weight, mask_hits, sparse
    return _OnTable.apply(settings, queries, items, bias, positives, negatives, log_q)


def ranking_nce_from_scores(
    positive: Tensor,
    negative: Tensor,
    log_q_positive: Any,
    log_q_negative: Any,
    *,
    sample_weight: Any = None,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.ranking_nce_from_scores`."""
    return _OnScores.apply(True, sample_weight, positive, negative, log_q_positive, log_q_negative)


def binary_nce_from_scores(
    positive: Tensor,
    negative: Tensor,
    log_q_positive: Any,
    log_q_negative: Any,
    *,
    sample_weight: Any = None,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.binary_nce_from_scores`."""
    return _OnScores.apply(False, sample_weight, positive, negative, log_q_positive, log_q_negative)
