"""The `SampledSoftmax` module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..base.arguments import whole
from ..objectives.alias_sampler import AliasSampler
from .arguments import working_dtype
from .tables import draw, ranking_nce


class SampledSoftmax(nn.Embedding):
    """An output layer for many classes, trained by ranking NCE and normalised only when asked.

    It stands in for ``nn.Linear(width, n_items)`` followed by ``cross_entropy``. The negatives come
    from PyTorch's generator, so they follow ``torch.manual_seed``. It is an ``nn.Embedding``
    because ``DistributedDataParallel`` expects sparse gradients of no other module.

    Parameters
    ----------
    width : int
        The length of a query.
    counts : array-like of shape (n_items,)
        How often each item occurs, or its share. One that never does gets half the least of these.
    n_negatives : int, default=256
        Draws of noise at each call.
    shared_negatives : bool, default=True
        Whether all the rows share one draw, which is much faster.
    noise_power : float, default=0.75
        The noise is in proportion to ``counts`` to this power.
    bias : bool, default=True
        Whether the items have biases, which start at the logs of their shares.
    sparse, ignore_index, reduction
        As in `ranking_nce`. With ``sparse=True``, a step costs nothing for the items it leaves out.

    Attributes
    ----------
    weight : Parameter of shape (n_items, width)
        The items' embeddings. Assign an ``nn.Embedding``'s weight to it to tie them.
    bias : Parameter of shape (n_items,), or None
        Their biases.

    Examples
    --------
    >>> layer, queries = SampledSoftmax(8, [60, 30, 10]), torch.zeros(5, 8)
    >>> layer(queries, torch.tensor([0, 0, 1, 2, -100])).backward()
    >>> layer.log_prob(queries)[0].exp().detach()
    tensor([0.6000, 0.3000, 0.1000])
    """

    def __init__(
        self,
        width: int,
        counts: Any,
        n_negatives: int = 256,
        *,
        shared_negatives: bool = True,
        noise_power: float = 0.75,
        bias: bool = True,
        sparse: bool = False,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        whole(1).check("width", width)
        whole(1).check("n_negatives", n_negatives)
        counts = counts.detach().double().cpu().numpy() if isinstance(counts, Tensor) else counts
        shares = np.exp(AliasSampler.unigram(counts, 1).log_q)
        shares = np.maximum(shares, shares[shares > 0].min() / 2)
        super().__init__(len(shares), int(width), sparse=sparse)
        self.bias = nn.Parameter(torch.tensor(np.log(shares)).to(self.weight)) if bias else None
        self.n_negatives = int(n_negatives)
        self.shared_negatives = shared_negatives
        self.ignore_index = ignore_index
        self.reduction = reduction
        log_q = torch.tensor(AliasSampler.unigram(shares, noise_power).log_q)
        # The noise is held as the bits of float64, which a cast of the module leaves alone.
        self.register_buffer("log_q_bits", log_q.view(torch.int64))
        self.register_buffer("ends_bits", log_q.exp().cumsum(dim=0).view(torch.int64))

    def reset_parameters(self) -> None:
        """Draw the items' embeddings as ``nn.Linear`` draws its weights."""
        bound = self.weight.shape[1] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, queries: Tensor, targets: Tensor, sample_weight: Any = None) -> Tensor:
        """Return the loss for queries of shape (..., width), and targets of (...) or (..., P)."""
        rows = () if self.shared_negatives else queries.shape[:-1]
        negatives = draw(self.ends_bits.view(torch.float64), (*rows, self.n_negatives))
        return ranking_nce(
            queries,
            self.weight,
            self.bias,
            targets,
            negatives,
            self.log_q_bits.view(torch.float64),
            sample_weight=sample_weight,
            sparse=self.sparse,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )

    def log_prob(self, queries: Tensor) -> Tensor:
        """Return every item's exact log-probability, with shape (..., n_items)."""
        scores = nn.functional.linear(queries.to(self.weight.dtype), self.weight, self.bias)
        return scores.log_softmax(dim=-1, dtype=working_dtype(scores))

    def extra_repr(self) -> str:
        """Return the sizes, for printing."""
        n_items, width = self.weight.shape
        return f"width={width}, n_items={n_items}, n_negatives={self.n_negatives}"
