"""`Potts().fit` against plmc, if it is on the PATH, and against one-hot products in PyTorch."""

import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import torch

from tests import datasets, families
from zfree_fast import Potts, read_alignment
from zfree_fast.runtime.threads import available_threads

L2, L2_FIELDS, STATES = 29.6, 0.02, 21


def objective(model):
    return model.loss_curve_[-1] * model.sequence_weights_.sum()


def fit_file(path):
    return Potts(l2=L2, l2_fields=L2_FIELDS).fit(read_alignment(path))


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Return a file, and the objective that each side must reach."""
    if datasets.available():
        return families.path("1atzA.fas"), families.PLMC_OBJECTIVE
    path = tmp_path_factory.mktemp("potts") / "planted.fasta"
    sequences, _ = families.planted(np.random.default_rng(0), 3000, 75)
    path.write_text("".join(f">{k}\n{each}\n" for k, each in enumerate(sequences)))
    return path, 1.0005 * objective(fit_file(path))


def reaches(goal):
    def agree(ours, theirs):
        assert 0.999 * goal < objective(ours) <= goal
        assert 0.999 * goal < theirs <= goal

    return agree


def plmc(path, n_iterations, *more):
    """Return the objective that it prints after each iteration."""
    options = {"-le": L2 / 2, "-lh": L2_FIELDS / 2, "-m": n_iterations, "-n": available_threads()}
    command = ["plmc", *(str(word) for option in options.items() for word in option), *more, path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    rows = [line.split("\t") for line in log.splitlines()]
    return [float(row[3]) for row in rows if len(row) > 3 and row[0].isdigit()]


def saved_objective(file, model, alignment):
    """Return the objective of plmc's parameters, which follow the marginals in its file."""
    upper, couplings = np.triu_indices(len(model.fields_), 1), np.zeros_like(model.couplings_)
    size = len(upper[0]) * STATES**2
    tail = np.frombuffer(file.read_bytes()[-4 * (model.fields_.size + 2 * size) :], np.float32)
    fields, _, pairs = np.split(tail.astype(float), [-2 * size, -size])
    couplings[upper] = pairs.reshape(-1, STATES, STATES)
    couplings = couplings + couplings.transpose(1, 0, 3, 2)
    theirs = Potts.from_parameters(couplings, fields.reshape(-1, STATES), alphabet="protein")
    penalty = L2 / 2 * pairs @ pairs + L2_FIELDS / 2 * fields @ fields
    return penalty - model.sequence_weights_ @ theirs.score_samples(alignment)


@pytest.mark.row("`Potts` fit, 3,068 x 75 protein")
@pytest.mark.skipif(not shutil.which("plmc"), reason="plmc is not on the PATH")
def test_potts_fit_plmc(race, report, family, tmp_path):
    """Stop plmc when it prints the goal. That favours it, since its float32 sums come out low."""
    path, goal = family
    values = (enumerate(plmc(path, most), 1) for most in (40, 100))
    needed = next(k for k, value in chain.from_iterable(values) if value <= goal)
    peers = {f"plmc, {needed} iterations": lambda: plmc(path, needed)[-1]}
    race(partial(fit_file, path), peers, reaches(goal), target=25, rounds=3, trials=1)
    printed, ours = plmc(path, needed, "-o", tmp_path / "model")[-1], fit_file(path)
    exact = saved_objective(tmp_path / "model", ours, read_alignment(path))
    report(f"our objective is {objective(ours):,.1f}")
    report(f"plmc prints {printed:,.1f}, but its parameters score {exact:,.1f}")


def one_hot_loss(hot, codes, weights, matrix, fields):
    """Return the weighted sum of losses, for a symmetric matrix that is zero within each site."""
    logits = torch.addmm(fields, hot, matrix).reshape(-1, STATES)
    losses = torch.nn.functional.cross_entropy(logits, codes.ravel(), reduction="none")
    return weights @ losses.reshape(codes.shape).sum(axis=1)


def pytorch(codes, goal):
    """Reweight, start from the marginals, and run L-BFGS until the objective is the goal."""
    length = codes.shape[1]
    hot = torch.nn.functional.one_hot(codes, STATES).flatten(1).float()
    weights = 1 / (hot @ hot.T >= 0.8 * length).sum(axis=1)
    logs = (weights @ hot + 0.1).log().reshape(length, STATES)
    fields = (logs - logs.mean(axis=1, keepdim=True)).ravel().requires_grad_()
    upper = torch.kron(torch.ones(length, length).triu(1), torch.ones(STATES, STATES))
    free, values = torch.zeros_like(upper, requires_grad=True), []
    solver = torch.optim.LBFGS(
        [free, fields], max_iter=1000, history_size=5, line_search_fn="strong_wolfe"
    )

    def closure():
        solver.zero_grad()
        couplings = free * upper
        loss = one_hot_loss(hot, codes, weights, couplings + couplings.T, fields)
        loss = loss + L2 / 2 * couplings.square().sum() + L2_FIELDS / 2 * fields.square().sum()
        values.append(loss.item())
        if values[-1] <= goal:
            raise StopIteration
        loss.backward()
        return loss

    with suppress(StopIteration):
        solver.step(closure)
    return values[-1]


@pytest.mark.row("`Potts` fit, 3,068 x 75 protein")
def test_potts_fit_pytorch(race, family):
    path, goal = family
    codes = torch.tensor([[*map(families.PROTEIN.index, each)] for each in read_alignment(path)])
    peers = {"PyTorch, one-hot, float32": partial(pytorch, codes, goal)}
    race(partial(fit_file, path), peers, reaches(goal), rounds=3, trials=1)


@pytest.mark.row("`zfree-fast potts -g -m 100` on DHFR, 3,616 x 159, with start-up")
@pytest.mark.skipif(not shutil.which("plmc"), reason="plmc is not on the PATH")
def test_command(race, report, tmp_path):
    """Run one command line through both programs, and compare with the published top pairs."""
    flags = f"-le 16 -lh 0.01 -m 100 -g -f DYR_ECOLI -n {available_threads()}".split()
    flags += ["-c", tmp_path / "pairs", "-o", tmp_path / "model", families.path("DHFR.a2m")]

    def top_of(path):
        return set(np.loadtxt(path, usecols=5).argsort()[-159:])

    def top_pairs(*program):
        subprocess.run([*program, *flags], capture_output=True, check=True)
        return top_of(tmp_path / "pairs")

    def agree(ours, theirs):
        published = top_of(families.path("DHFR.plmc_upstream.couplings", "expected"))
        shared = len(ours & published), len(theirs & published)
        report("we have {} of the published top 159 pairs, and this plmc has {}".format(*shared))
        assert shared[0] >= 158

    ours = partial(top_pairs, sys.executable, "-m", "zfree_fast", "potts")
    race(ours, {"plmc": partial(top_pairs, "plmc")}, agree, target=10, rounds=2, trials=1)


@pytest.mark.row('`Potts(gaps="ignore")` on BLAT, 8,403 x 253')
@pytest.mark.filterwarnings("ignore:.*ambiguous letter", "ignore:190 of the")
def test_mutants(benchmark, report):
    alignment = read_alignment(families.path("BLAT_ECOLX.a2m.gz"), "BLAT_ECOLX")
    model = benchmark.pedantic(Potts(gaps="ignore").fit, [alignment])
    table = pd.read_csv(families.path("BLAT_ECOLX.mutants.csv"))
    scores = pd.Series(model.score_mutants(table["mutant"]))
    spearman = scores.corr(table["fitness"], method="spearman")
    report(f"{benchmark.stats['min']:.0f} s; Spearman {spearman:.3f} with {scores.count()} mutants")
    assert spearman >= 0.694


SCALING = """
import resource, sys, time, numpy, zfree_fast
from tests import families
X, contacts = families.planted(numpy.random.default_rng(0), 10_000, int(sys.argv[1]))
zfree_fast.Potts().fit([each[:5] for each in X])
start = time.perf_counter()
model = zfree_fast.Potts().fit(X)
taken, count = time.perf_counter() - start, contacts.sum() // 2
assert contacts[*families.top_pairs(model.contact_scores(), count).T].mean() > 0.9
unit = 1 if sys.platform == "darwin" else 1024
peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{taken:.1f} s, {model.n_iter_} iterations, {peak / 1e9:.2f} GB for the whole process")
"""


@pytest.mark.row("`Potts` fit, 10,000 x {n_columns} protein")
@pytest.mark.parametrize("n_columns", [300, 600])
def test_potts_scaling(benchmark, report, n_columns):
    command = [sys.executable, "-c", SCALING, str(n_columns)]
    report(benchmark.pedantic(subprocess.check_output, [command], {"text": True}).strip())
