"""Compare a `SampledSoftmax` with its copy under ``DistributedDataParallel``, in a group of one.

This runs in a process of its own, which ends without freeing the group. Freeing it can deadlock:
PyTorch waits for Gloo's threads while it holds the GIL, which they need in order to drop a tensor.
"""

import os
import sys
import traceback
from copy import deepcopy

import torch
from torch import distributed

from zfree_fast.torch import SampledSoftmax


def compare(**options):
    """Compare the gradients of three batches. The second is all padding, and has none."""
    layer, queries = SampledSoftmax(4, range(50), 5, **options), torch.randn(3, 4)
    wrapped = torch.nn.parallel.DistributedDataParallel(deepcopy(layer))
    for targets in torch.tensor([[1, 7, 7], [-100] * 3, [2, -100, 49]]):
        for module in layer, wrapped:
            torch.manual_seed(0)
            module.zero_grad()
            module(queries, targets).backward()
        for alone, shared in zip(layer.parameters(), wrapped.parameters(), strict=True):
            assert shared.grad.is_sparse == layer.sparse
            torch.testing.assert_close(shared.grad.to_dense(), alone.grad.to_dense())


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = distributed.FileStore(sys.argv[1], 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        compare(sparse=True)
        compare(sparse=True, bias=False)
        compare()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
