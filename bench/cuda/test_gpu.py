"""The CUDA path beside PyTorch on the same card, and beside the CPU path.

The table goes to ``gpu-results.md``. In the simulator, this runs at toy sizes to check itself.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from zfree_fast import BernoulliRBM, Ising, Potts, losses
from zfree_fast.kernels.cuda.arrays import SIMULATED, put, xp
from zfree_fast.runtime.threads import available_threads

from ..autograd import torch_mean
from ..conftest import RESULTS, seconds
from ..losses import nce_peers as nce
from ..rbm import peers as flips

PLACE = "cpu" if SIMULATED else "cuda"
ROWS, VISIBLE, HIDDEN, CHAINS = (16, 6, 4, 8) if SIMULATED else (16_384, 784, 512, 1024)
QUERIES, ITEMS, NEGATIVES = (8, 20, 4) if SIMULATED else (65_536, 10**6, 256)
POTTS_CHAINS, SITES, STATES = (8, 3, 3) if SIMULATED else (10_000, 75, 21)
EPOCHS, GIBBS_STEPS = 10, 10


def finished(call):
    """Return a call that waits for the card."""

    def run():
        result = call()
        if not SIMULATED:
            torch.cuda.synchronize()
        return result

    return run


@pytest.fixture(scope="module")
def lines():
    """Collect the table, and write it even if a benchmark fails."""
    card = "the simulator, which measures nothing" if SIMULATED else torch.cuda.get_device_name()
    lines = [
        f"{card}; {xp.__name__} {xp.__version__}, PyTorch {torch.__version__}",
        "",
        f"| work | ours | peer | ratio | target | ours on {available_threads()} CPU threads |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    yield lines
    Path("gpu-results.md").write_text("\n".join(lines) + "\n")


@pytest.fixture
def contest(race, lines):
    def run(ours, peers, agree, on_cpu, target):
        race(
            finished(ours),
            {k: finished(x) for k, x in peers.items()},
            agree,
            target=target,
            rounds=3,
            trials=2,
        )
        (name, mine, theirs, _, peer), cpu = RESULTS[-1], min(seconds(on_cpu), seconds(on_cpu))
        times = f"{mine * 1e3:.1f} ms | {theirs * 1e3:.1f} ms, {peer} | {theirs / mine:.1f}"
        lines.append(f"| {name} | {times} | {target} | {cpu * 1e3:.0f} ms |")

    return run


@pytest.fixture(scope="module")
def images():
    """Return noisy copies of a few patterns, about as sparse as MNIST."""
    rng = np.random.default_rng(0)
    patterns = rng.random((20, VISIBLE)) < 0.12
    return patterns[rng.integers(20, size=ROWS)] ^ (rng.random((ROWS, VISIBLE)) < 0.02)


@pytest.mark.parametrize("method", flips.LINKS)
def test_rbm_loss(contest, images, method):
    X, rng, function = (
        np.float32(images),
        np.random.default_rng(0),
        getattr(losses, f"rbm_{method}"),
    )
    arrays = [
        np.float32(rng.normal(0, 0.1, shape)) for shape in ((VISIBLE, HIDDEN), VISIBLE, HIDDEN)
    ]
    tensors = [torch.tensor(array, device=PLACE, requires_grad=True) for array in arrays]
    torch.compiler.reset()
    eager, rows = partial(flips.torch_sum, flips.LINKS[method]), torch.tensor(X, device=PLACE)
    peers = {
        f"PyTorch {mode}, {chunk} rows a call": partial(torch_mean, each, rows, tensors, chunk)
        for mode, each in (("eager", eager), ("compiled", torch.compile(eager, dynamic=False)))
        for chunk in (CHAINS // 2, CHAINS * 2)
    }
    inputs = X, arrays[0].T, *arrays[1:]
    contest(
        partial(function, *map(put, inputs)), peers, flips.agree, partial(function, *inputs), 10
    )


def torch_step(weights, visible_bias, hidden_bias, chains, data, rate):
    hidden = chains
    for _ in range(GIBBS_STEPS):
        visible = torch.addmm(visible_bias, hidden, weights.T).sigmoid()
        visible = (torch.rand_like(visible) < visible).float()
        means = torch.addmm(hidden_bias, visible, weights).sigmoid()
        hidden = (torch.rand_like(means) < means).float()
    data_means = torch.addmm(hidden_bias, data, weights).sigmoid()
    weights += rate * (data.T @ data_means - visible.T @ means)
    visible_bias += rate * (data - visible).sum(dim=0)
    hidden_bias += rate * (data_means - means).sum(dim=0)
    chains.copy_(hidden)


def torch_fit(step, X):
    rows, n_steps = torch.tensor(X, device=PLACE).float(), EPOCHS * ROWS // CHAINS
    weights = torch.randn(VISIBLE, HIDDEN, device=PLACE) * (2 / (VISIBLE + HIDDEN)) ** 0.5
    state = (
        weights,
        rows.mean(dim=0).logit(1e-4),
        *(rows.new_zeros(x) for x in (HIDDEN, (CHAINS, HIDDEN))),
    )
    rates = iter(torch.linspace(0.1 / CHAINS, 0, n_steps, device=PLACE))
    for _ in range(EPOCHS):
        for batch in torch.randperm(ROWS, device=PLACE).split(CHAINS):
            step(*state, rows[batch], next(rates).clone())
    return [each.cpu().numpy() for each in (weights.T, *state[1:3])]


def test_sml(contest, images):
    def agree(ours, theirs):  # two stochastic fits: ours must score no worse
        other = BernoulliRBM.from_parameters(*theirs).score(images[:1000])
        assert ours.score(images[:1000]) > 1.05 * other - 1

    torch.compiler.reset()
    steps = {"eager": torch_step, "compiled": torch.compile(torch_step, dynamic=False)}
    peers = {f"PyTorch {mode}": partial(torch_fit, step, images) for mode, step in steps.items()}
    settings = {"batch_size": CHAINS, "n_gibbs_steps": GIBBS_STEPS, "n_iter": EPOCHS}
    settings |= {"n_chains": CHAINS, "n_temperatures": 1}  # classic SML, as the peer's is
    fits = [
        partial(BernoulliRBM(HIDDEN, device=x, **settings).fit, images) for x in ("cuda", "cpu")
    ]
    contest(fits[0], peers, agree, fits[1], 5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_default_fits(benchmark, lines, images):
    """Small batches and L-BFGS, for which launches count most. The peer is our own CPU path."""
    models = {
        "default `BernoulliRBM`, one epoch": (BernoulliRBM(HIDDEN // 2, n_iter=1), images),
        "`Ising` by pseudolikelihood": (
            Ising(method="pseudolikelihood", l2=1, tol=0, max_iter=20),
            images,
        ),
    }

    def measure():
        for name, (model, X) in models.items():
            fits = (
                partial(model.set_params(device=x, random_state=0).fit, X) for x in ("cuda", "cpu")
            )
            ours, cpu = (min(seconds(fit), seconds(fit)) * 1e3 for fit in fits)
            lines.append(f"| {name} | {ours:.1f} ms | | | | {cpu:.0f} ms |")

    benchmark.pedantic(measure)


def torch_site(hot, couplings, fields):
    """Return new one-hot states for one site, by Gumbel's trick."""
    logits = torch.addmm(fields, hot.flatten(1), couplings)
    drawn = (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=1)
    return torch.nn.functional.one_hot(drawn, len(fields)).float()


def torch_sweeps(step, codes, couplings, fields):
    hot = torch.nn.functional.one_hot(codes, STATES).float()
    for site in list(range(SITES)) * GIBBS_STEPS:
        hot[:, site] = step(hot, couplings[site], fields[site])
    return hot.argmax(dim=2)


def test_potts_sweeps(contest):
    rng, upper = np.random.default_rng(0), np.triu(np.ones((SITES, SITES)), 1)[:, :, None, None]
    couplings = np.float32(upper * rng.normal(0, 0.1, (SITES, SITES, STATES, STATES)))
    couplings, fields = (
        couplings + couplings.transpose(1, 0, 3, 2),
        np.float32(rng.normal(size=(SITES, STATES))),
    )
    codes = rng.integers(STATES, size=(POTTS_CHAINS, SITES))
    by_site = couplings.transpose(1, 0, 2, 3).reshape(SITES, -1, STATES)
    inputs = [torch.tensor(each, device=PLACE) for each in (codes, by_site, fields)]
    torch.compiler.reset()
    steps = {"eager": torch_site, "compiled": torch.compile(torch_site, dynamic=False)}
    peers = {
        f"PyTorch {mode}": partial(torch_sweeps, step, *inputs) for mode, step in steps.items()
    }
    model, cpu = Potts.from_parameters(couplings, fields), Potts.from_parameters(couplings, fields)

    def agree(ours, theirs):
        ours, theirs = cpu.energy(ours), cpu.energy(theirs.cpu().numpy())
        assert abs(ours.mean() - theirs.mean()) < 6 * ours.std() / POTTS_CHAINS**0.5

    ours = partial(model.set_params(device="cuda").gibbs, codes, GIBBS_STEPS)
    contest(ours, peers, agree, partial(cpu.gibbs, codes, GIBBS_STEPS), 5)


def test_ranking_nce(contest, lines):
    arrays = nce.problem(ITEMS, (QUERIES, NEGATIVES), QUERIES)
    ours, peers = (
        partial(losses.ranking_nce, *map(put, arrays)),
        nce.torch_peers(nce.OWN, arrays, PLACE),
    )
    contest(ours, peers, nce.agree, partial(losses.ranking_nce, *arrays), 4)
    if SIMULATED:
        return
    with xp.cuda.using_allocator((pool := xp.cuda.MemoryPool()).malloc):
        outputs = sum(each.nbytes for each in ours()[1])
    peaks = {"ours": pool.total_bytes()}
    for name, peer in peers.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        peer()
        peaks[name] = torch.cuda.max_memory_allocated() - before
    sizes = "; ".join(f"{name} {(peak - outputs) / 1e6:.0f} MB" for name, peak in peaks.items())
    lines += ["", f"Ranking NCE's memory beyond its gradients: {sizes}."]
