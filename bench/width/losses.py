"""Races for the losses. Each is timed with its gradients, beside PyTorch's autograd."""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import cross_entropy, embedding, one_hot, softplus

import zfree_fast as z
import zfree_fast.torch as zt

from .families import N_STATES, bits, categories
from .setting import Race

LINKS = {"pseudolikelihood": softplus, "ratio_matching": lambda delta: torch.sigmoid(delta) ** 2}


def leaf(*shape):
    return (0.1 * torch.randn(shape)).requires_grad_()


def step(loss, leaves):
    value = loss()
    torch.autograd.grad(value, leaves, allow_unused=True)
    return value.item()


def race(name, peer, tensors, setting):
    """Race `zfree_fast.losses` on arrays, or `zfree_fast.torch`, against ``peer``."""
    leaves = [each for each in tensors if each.requires_grad]
    theirs = partial(step, partial(peer, *tensors), leaves)
    if setting.interface == "PyTorch":
        return Race(partial(step, partial(getattr(zt, name), *tensors), leaves), theirs)
    ours = partial(getattr(z.losses, name), *(each.detach().numpy() for each in tensors))
    return Race(lambda: ours()[0], theirs)


def ising(link, setting):
    n_rows, width = setting.count(32, 1000, 4000), setting.count(20, 100, 500)
    X, upper = bits(setting.rng(), n_rows, width), torch.triu(0.03 * torch.randn(width, width), 1)

    def peer(X, couplings, fields):
        return LINKS[link]((1 - 2 * X) * torch.addmm(fields, X, couplings)).sum() / n_rows

    tensors = torch.tensor(X).float(), (upper + upper.T).requires_grad_(), leaf(width)
    return race(f"ising_{link}", peer, tensors, setting)


def rbm(link, setting):
    n_rows, width = setting.count(16, 128, 512), setting.count(20, 100, 300)
    n_hidden, X = setting.count(8, 64, 128), bits(setting.rng(), n_rows, width)

    def peer(X, weights, visible, hidden):
        inputs, signs = torch.addmm(hidden, X, weights.T), 1 - 2 * X
        after = softplus(inputs[:, None] + signs[:, :, None] * weights.T).sum(dim=2)
        changes = signs * visible + after - softplus(inputs).sum(dim=1, keepdim=True)
        return LINKS[link](changes).sum() / n_rows

    tensors = torch.tensor(X).float(), leaf(n_hidden, width), leaf(width), leaf(n_hidden)
    return race(f"rbm_{link}", peer, tensors, setting)


def potts(setting):
    n_rows, width = setting.count(32, 1000, 5000), setting.count(10, 40, 150)
    upper = 0.1 * torch.randn(width, width, N_STATES, N_STATES)
    upper *= torch.ones(width, width).triu(1)[:, :, None, None]
    couplings = (upper + upper.permute(1, 0, 3, 2)).requires_grad_()

    def peer(X, couplings, fields):
        scores = torch.einsum("nia,ijab->njb", one_hot(X, N_STATES).float(), couplings) + fields
        return cross_entropy(scores.flatten(0, 1), X.flatten(), reduction="sum") / n_rows

    X = torch.tensor(categories(setting.rng(), n_rows, width))
    return race("potts_pseudolikelihood", peer, (X, couplings, leaf(width, N_STATES)), setting)


def contrast(kind, positive, negative):
    """Return the NCE loss of scores from which log q has been taken."""
    if kind == "ranking_nce":
        scores = torch.cat([positive[:, None], negative], dim=1)
        return cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long))
    shift = np.log(negative.shape[1])
    return (softplus(shift - positive) + softplus(negative - shift).sum(dim=1)).mean()


def on_table(kind, queries, items, bias, positives, negatives, log_q):
    ids = torch.cat([positives[:, None], negatives], dim=1)
    scores = torch.bmm(embedding(ids, items), queries[:, :, None])[..., 0] + bias[ids] - log_q[ids]
    return contrast(kind, scores[:, 0], scores[:, 1:])


def nce(kind, setting):
    n_rows, n_negatives = setting.count(32, 256, 1024), setting.count(5, 20, 100)
    width, n_items = setting.count(32, 64, 128), setting.count(1000, 10_000, 100_000)
    parameters = leaf(n_rows, width), leaf(n_items, width), leaf(n_items)
    ids = torch.randint(n_items, (n_rows,)), torch.randint(n_items, (n_rows, n_negatives))
    log_q = torch.full((n_items,), -np.log(n_items))
    return race(kind, partial(on_table, kind), (*parameters, *ids, log_q), setting)


def from_scores(kind, setting):
    n_rows, n_negatives = setting.count(64, 512, 4096), setting.count(16, 128, 1024)

    def peer(positive, negative, log_q_positive, log_q_negative):
        return contrast(kind, positive - log_q_positive, negative - log_q_negative)

    log_q = torch.full((n_rows,), -5.0), torch.full((n_negatives,), -5.0)
    tensors = leaf(n_rows), leaf(n_rows, n_negatives), *log_q
    return race(f"{kind}_from_scores", peer, tensors, setting)


def in_batch(setting):
    n_rows, width = setting.count(64, 512, 4096), setting.count(32, 64, 128)

    def peer(queries, items, log_q):
        return cross_entropy(queries @ items.T - log_q, torch.arange(n_rows))

    tensors = leaf(n_rows, width), leaf(n_rows, width), torch.full((n_rows,), -7.0)
    return race("in_batch_nce", peer, tensors, setting)


def sampled_softmax(method, setting):
    n_rows, n_items = setting.count(32, 256, 1024), setting.count(1000, 10_000, 50_000)
    layer, full = zt.SampledSoftmax(64, torch.ones(n_items)), torch.nn.Linear(64, n_items)
    queries, targets = leaf(n_rows, 64), torch.randint(n_items, (n_rows,))
    if method == "log_prob":
        return Race(lambda: layer.log_prob(queries), lambda: full(queries).log_softmax(1), False)

    def peer():
        ids = torch.cat([targets, torch.randint(n_items, (256,))])
        items, bias = embedding(ids, full.weight), full.bias[ids]
        positive = (queries * items[:n_rows]).sum(dim=1) + bias[:n_rows]
        return contrast("ranking_nce", positive, queries @ items[n_rows:].T + bias[n_rows:])

    return Race(
        partial(step, lambda: layer(queries, targets), [queries, *layer.parameters()]),
        partial(step, peer, [queries, *full.parameters()]),
        must_agree=False,
    )


def _slopes(energy, x):
    x = x.detach().requires_grad_()
    return x, torch.autograd.grad(energy(x).sum(), x, create_graph=True)[0]


def _score_matching(energy, x):
    x, slopes = _slopes(energy, x)
    curvatures = (
        torch.autograd.grad(column.sum(), x, create_graph=True)[0][:, k]
        for k, column in enumerate(slopes.T)
    )
    return (slopes.square().sum(dim=1) / 2 - sum(curvatures)).mean()


def _denoising(energy, x, noise_std):
    noise = noise_std * torch.randn_like(x)
    noise = torch.cat([noise, -noise])
    slopes = _slopes(energy, x.repeat(2, 1) + noise)[1]
    return (slopes - noise / noise_std**2).square().sum(dim=1).mean() / 2


def _flips(link, energy, x):
    flipped = (x[:, None] - torch.eye(x.shape[1])).abs()
    changes = energy(x)[:, None] - energy(flipped.flatten(0, 1)).view(x.shape)
    return LINKS[link](changes).sum(dim=1).mean()


def on_network(name, setting):
    """Race a loss of a user's own energy, which is a small neural network."""
    n_rows, width = setting.count(32, 256, 1024), setting.count(2, 10, 30)
    layers = (
        torch.nn.Linear(width, 64),
        torch.nn.SiLU(),
        torch.nn.Linear(64, 1),
        torch.nn.Flatten(0),
    )
    energy, x = torch.nn.Sequential(*layers), torch.randn(n_rows, width)
    if name in LINKS:
        peer, arguments = partial(_flips, name), (energy, (x > 0).float())
    elif name == "score_matching":
        peer, arguments = _score_matching, (energy, x)
    else:
        peer, arguments = _denoising, (energy, x, 0.1)
    leaves = list(energy.parameters())
    ours = partial(step, partial(getattr(zt, name), *arguments), leaves)
    return Race(ours, partial(step, partial(peer, *arguments), leaves), peer is not _denoising)


def alias_sampler(method, setting):
    rng, n_items = setting.rng(), setting.count(100, 10_000, 1_000_000)
    counts, n_draws = rng.zipf(1.5, n_items).clip(max=1e6), setting.count(10, 10_000, 1_000_000)
    q = counts**0.75 / (counts**0.75).sum()
    sampler, cumulative = z.AliasSampler(q), np.cumsum(q)
    ours, theirs = {
        "sample": (
            lambda: sampler.sample(n_draws, rng),
            lambda: np.searchsorted(cumulative, rng.random(n_draws)),
        ),
        "uniform": (lambda: z.AliasSampler.uniform(n_items), lambda: np.cumsum(np.ones(n_items))),
        "unigram": (lambda: z.AliasSampler.unigram(counts), lambda: np.cumsum(counts**0.75)),
    }[method]
    return Race(ours, theirs, must_agree=False)
