"""Train a small neural energy on a mixture in the plane, by each of three principles.

None of them computes Z. The check at the end does, by summing over a grid, and saves energies.png.
"""

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from zfree_fast.torch import denoising_score_matching, ranking_nce_from_scores, score_matching

N_STEPS, BATCH, N_NEGATIVES = 1200, 256, 256
torch.manual_seed(0)
torch.set_num_threads(1)  # the network is too small for more

centres = torch.tensor([[-1.5, -1.0], [1.5, -1.0], [0.0, 1.5]])
modes = Independent(Normal(centres, torch.tensor([[0.6], [0.7], [0.5]])), 1)
truth = MixtureSameFamily(Categorical(torch.tensor([0.5, 0.3, 0.2])), modes)
data = truth.sample((20_000,))
noise = Independent(Normal(data.mean(dim=0), 1.5 * data.std(dim=0)), 1)


class Energy(nn.Module):
    """A smooth network, inside a bowl that keeps the density integrable far from the data."""

    def __init__(self):
        super().__init__()
        layers = nn.Linear(2, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 1)
        self.network = nn.Sequential(*layers)

    def forward(self, x):
        """Return each row's energy."""
        return self.network(x)[:, 0] + x.square().sum(dim=1) / 2


def ranking_nce(energy, x):
    """Tell each row from one shared draw of noise."""
    drawn = noise.sample((N_NEGATIVES,))
    negative = -energy(drawn).expand(len(x), -1)
    return ranking_nce_from_scores(-energy(x), negative, noise.log_prob(x), noise.log_prob(drawn))


def train(loss):
    """Return an energy after Adam's steps on a loss."""
    energy = Energy()
    optimiser = torch.optim.Adam(energy.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, N_STEPS)
    for _ in range(N_STEPS):
        optimiser.zero_grad()
        loss(energy, data[torch.randint(len(data), (BATCH,))]).backward()
        optimiser.step()
        schedule.step()
    return energy


losses = {
    "score matching": score_matching,
    "denoising score matching": lambda energy, x: denoising_score_matching(energy, x, 0.1),
    "ranking NCE": ranking_nce,
}
side = torch.linspace(-8, 8, 200)
grid = torch.cartesian_prod(side, side)
log_p = truth.log_prob(grid).log_softmax(dim=0)
panels = {"the truth": log_p}
for name, loss in losses.items():
    log_model = (-train(loss)(grid).detach()).log_softmax(dim=0)
    divergence = (log_p.exp() * (log_p - log_model)).sum()
    print(f"{name:<25} KL {divergence:.4f}")
    panels[f"{name}\nKL divergence {divergence:.3f} nats"] = log_model

figure = Figure(figsize=(11, 3.2), layout="constrained")
axes = figure.subplots(1, len(panels), sharey=True)
for ax, (title, log_masses) in zip(axes, panels.items(), strict=True):
    density = log_masses.exp().reshape(len(side), -1).T / (side[1] - side[0]) ** 2
    filled = ax.contourf(side, side, density, torch.linspace(0, 0.25, 11), cmap="Blues")
    ax.set(title=title, xlabel="x", xlim=(-3.5, 3.5), ylim=(-3.5, 3.5), aspect=1)
axes[0].set_ylabel("y")
figure.colorbar(filled, ax=axes, label="density", shrink=0.85, pad=0.015)
figure.savefig("energies.png", dpi=110)
