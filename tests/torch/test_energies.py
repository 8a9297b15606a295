"""Score matching and the bit-flip losses in PyTorch."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from zfree_fast import losses
from zfree_fast import torch as functions

from ..cases import ROOT
from .checks import check_derivatives, parameters

either_score_loss = pytest.mark.parametrize(
    "loss",
    [
        functions.score_matching,
        partial(functions.score_matching, n_slices=2),
        partial(functions.denoising_score_matching, noise_std=0.3),
    ],
    ids=["exact", "sliced", "denoising"],
)
either_link = pytest.mark.parametrize("link", ["pseudolikelihood", "ratio_matching"])


def quadratic(root, x):
    return (x.flatten(1) @ root).square().sum(dim=1, keepdim=True) / 2


@pytest.mark.parametrize("shape", [(7, 4), (7, 2, 2)])
def test_score_matching_on_a_gaussian(shape):
    root, x = parameters((4, 4), shape)
    precision, weights = root @ root.T, torch.rand(7)
    each = (x.flatten(1) @ precision).square().sum(dim=1) / 2 - precision.trace()
    loss = partial(functions.score_matching, partial(quadratic, root))
    torch.testing.assert_close(loss(x, reduction="none"), each)
    with torch.no_grad():
        found = loss(x.detach(), sample_weight=weights)
    torch.testing.assert_close(found, (each * weights).sum() / weights.double().sum())
    assert torch.autograd.gradcheck(
        lambda r, x: functions.score_matching(partial(quadratic, r), x), (root, x)
    )
    assert loss(x.repeat_interleave(3000, 0), n_slices=5).item() == pytest.approx(
        each.mean().item(), abs=0.2
    )


def test_denoising_finds_the_blurred_gaussian():
    torch.manual_seed(0)
    x, noise_std = torch.randn(200_000, 2) * torch.tensor([1, 3]), torch.tensor([0.5, 0.01])
    stiffness = (1 / (x.var(dim=0) + noise_std**2)).requires_grad_()
    loss = functions.denoising_score_matching(lambda x: x.square() @ stiffness / 2, x, noise_std)
    assert torch.autograd.grad(loss, stiffness)[0].abs().max() < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: functions.score_matching(
                nn.Sequential(nn.Linear(2, 9), nn.ReLU(), nn.Linear(9, 1)), x
            ),
            "no curvature",
        ),
        (lambda x: functions.score_matching(nn.Linear(2, 2), x), r"returned shape \(5, 2\)"),
        (lambda x: functions.score_matching(torch.square, x[:, 0]), "rows by features"),
        (lambda x: functions.denoising_score_matching(nn.Linear(2, 1), x, 0), "noise_std must be"),
        (lambda x: functions.pseudolikelihood(nn.Linear(2, 1), x), "only 0 and 1"),
        (lambda x: functions.ising_pseudolikelihood(x, torch.eye(2), x[0]), "Column 0 of X"),
        (
            lambda x: functions.ising_pseudolikelihood(x > 0, torch.eye(3), x[0]),
            "couplings has shape",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(parameters((5, 2), dtype=torch.float32)[0].detach())


@either_link
def test_ising_flips(link, rng):
    X, weights, inputs = rng.random((8, 4)) < 0.5, rng.random(8), parameters((4, 4), 4)
    loss = partial(getattr(functions, f"ising_{link}"), X, sample_weight=weights)
    upper = ((inputs[0] + inputs[0].T) / 2).triu(1)
    arrays = (each.detach().numpy() for each in (upper + upper.T, inputs[1]))
    expected = getattr(losses, f"ising_{link}")(X, *arrays, sample_weight=weights)[0]
    generic = getattr(functions, link)(
        lambda x: -((x @ upper) * x).sum(dim=1) - x @ inputs[1], 1.0 * X, sample_weight=weights
    )
    np.testing.assert_allclose([loss(*inputs).item(), generic.item()], expected)
    check_derivatives(loss, inputs)


@either_link
def test_rbm_flips(link, rng):
    X, inputs = rng.random((8, 4)) < 0.5, parameters((3, 4), 4, 3)
    loss = partial(getattr(functions, f"rbm_{link}"), torch.tensor(X))
    expected = getattr(losses, f"rbm_{link}")(X, *(each.detach().numpy() for each in inputs))[0]
    assert loss(*inputs).item() == expected
    check_derivatives(loss, inputs)
    assert loss(inputs[0] * torch.inf, *inputs[1:]).isnan()


def test_the_neural_energy_example(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "neural_energy.py"))
    divergences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(divergences) == 3
    assert max(divergences) < 0.03
    assert (tmp_path / "energies.png").exists()


def normalised_energy(kind):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), kind(8), nn.SiLU(), nn.Linear(8, 1))


@either_score_loss
def test_an_energy_that_mixes_rows_is_refused(loss):
    energy, x = normalised_energy(nn.BatchNorm1d), torch.randn(9, 2)
    for mixing in energy, lambda x: (x - x.mean(dim=0)).square().sum(dim=1):
        with pytest.raises(ValueError, match="depends on other rows"):
            loss(mixing, x)
    for separate in energy.eval(), normalised_energy(nn.LayerNorm):
        assert loss(separate, x).isfinite()
        assert loss(separate, x[:1]).isfinite()


@either_link
def test_a_row_and_its_flips_share_their_batch_statistics(link):
    energy, x = normalised_energy(lambda n: nn.BatchNorm1d(n, momentum=1)), torch.rand(500, 2) < 0.1
    in_training = getattr(functions, link)(energy, x).item()
    assert getattr(functions, link)(energy.eval(), x).item() == pytest.approx(in_training, 1e-3)


@either_score_loss
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_score_losses_in_inference_mode(loss, reduction):
    energy, x, found = normalised_energy(nn.LayerNorm), torch.randn(9, 2), []
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        with mode():
            torch.manual_seed(1)
            found.append(loss(energy, x.clone(), sample_weight=torch.ones(9), reduction=reduction))
        assert found[-1].requires_grad == (mode is torch.enable_grad)
        torch.testing.assert_close(found[-1], found[0])
