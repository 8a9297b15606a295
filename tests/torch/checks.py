"""Checks that the PyTorch losses share."""

import torch


def check_derivatives(function, inputs):
    """Check the kernels' gradients, the formulas', and the formulas' own derivatives."""
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)
    wanted = [each for each in inputs if getattr(each, "requires_grad", False)]
    quick, slow = (
        torch.autograd.grad(function(*inputs).sum(), wanted, create_graph=twice)
        for twice in (False, True)
    )
    torch.testing.assert_close(quick, slow)


def parameters(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
