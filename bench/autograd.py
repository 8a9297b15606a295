"""A loss and its gradients by PyTorch, the peer of several benchmarks."""

import pytest
import torch


def torch_mean(function, X, parameters, chunk):
    """Return the mean over rows of what ``function`` sums, and its gradients."""
    for parameter in parameters:
        parameter.grad = None
    total = 0.0
    for rows in X.split(chunk):
        part = function(rows, *parameters) / len(X)
        part.backward()
        total += part.detach()
    return total.item(), [each.grad for each in parameters]


def assert_same_sums(ours, theirs, rel):
    assert ours[0] == pytest.approx(theirs[0], rel=rel)
    for mine, other in zip(ours[1], theirs[1], strict=True):
        assert (torch.from_dlpack(mine) - other).norm() < 1e-3 * other.norm()
