"""A two-tower retriever: a network for the user's features, and an embedding table for the items.

The clicks are drawn from a known model, so the fit can be set beside the truth.
"""

import numpy as np
import torch
from torch import nn

from zfree_fast import AliasSampler
from zfree_fast.torch import ranking_nce

N_ITEMS, N_FEATURES, WIDTH, N_TRAIN, N_TEST = 2000, 8, 32, 100_000, 5000

torch.manual_seed(0)
users = torch.randn(N_TRAIN + N_TEST, N_FEATURES)
tastes, popularity = 0.7 * torch.randn(N_FEATURES, N_ITEMS), torch.randn(N_ITEMS)
chances = ((block @ tastes + popularity).softmax(dim=1) for block in users.split(5000))
clicks = torch.cat([torch.multinomial(block, 1)[:, 0] for block in chances])

tower = nn.Sequential(nn.Linear(N_FEATURES, 64), nn.ReLU(), nn.Linear(64, WIDTH))
items, bias = nn.Parameter(0.1 * torch.randn(N_ITEMS, WIDTH)), nn.Parameter(torch.zeros(N_ITEMS))
optimisers = torch.optim.Adam(tower.parameters(), 3e-3), torch.optim.SparseAdam([items, bias], 0.02)

counts = np.bincount(clicks[:N_TRAIN], minlength=N_ITEMS) + 1
noise = AliasSampler.unigram(counts)
rng = np.random.default_rng(0)
for _epoch in range(3):
    for rows in torch.randperm(N_TRAIN).split(1024):
        negatives = noise.sample(256, rng)  # shared by the batch
        queries = tower(users[rows])
        ranking_nce(
            queries, items, bias, clicks[rows], negatives, noise.log_q, sparse=True
        ).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

with torch.no_grad():  # at serving time the scores need no correction
    for name, scores in (
        ("popularity alone", torch.tensor(counts).log().expand(N_TEST, -1)),
        ("two towers", tower(users[N_TRAIN:]) @ items.T + bias),
        ("the truth", users[N_TRAIN:] @ tastes + popularity),
    ):
        loss = nn.functional.cross_entropy(scores, clicks[N_TRAIN:])
        print(f"{name:17} perplexity {loss.exp():.0f}")
