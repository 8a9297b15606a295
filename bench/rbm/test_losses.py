"""RBM bit-flip loss and gradient, 1,024 x 784 x 256 in float32, against PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch

from zfree_fast import losses

from ..autograd import torch_mean
from .peers import LINKS, agree, torch_sum


@pytest.mark.row("RBM {method}, 1,024 x 784 x 256")
@pytest.mark.parametrize("method", LINKS)
def test_rbm_loss(race, binary_mnist, method):
    X, rng = binary_mnist[:1024].astype(np.float32), np.random.default_rng(0)
    arrays = [rng.normal(0, 0.1, shape).astype(np.float32) for shape in ((784, 256), 784, 256)]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    torch.compiler.reset()
    eager = partial(torch_sum, LINKS[method])
    modes = {"eager": eager, "compiled": torch.compile(eager, dynamic=False)}
    peers = {
        f"PyTorch {mode}, {chunk} rows a call": partial(
            torch_mean, function, torch.from_numpy(X), tensors, chunk
        )
        for mode, function in modes.items()
        for chunk in (8, 16, 32)
    }
    ours = partial(getattr(losses, f"rbm_{method}"), X, arrays[0].T, *arrays[1:])
    work = 7 * X.size * 256  # for each pair of hidden units, four forward and ten backward
    race(ours, peers, agree, target=30, rounds=15, operations=work)
