"""A Potts model's sweeps and its SML, against adabmDCA on the CPU."""

import time
from functools import partial

import numpy as np
import pytest
import torch
from adabmDCA.sampling import prepare_sampler

from tests import datasets, families
from zfree_fast import Potts, read_alignment

pytestmark = [
    pytest.mark.skipif(not datasets.available(), reason="the real families are not here"),
    pytest.mark.filterwarnings("ignore:.*ambiguous letter"),
]
FILES = {"RF00379": "RF00379.fasta.gz", "1atzA": "1atzA.fas", "DHFR": "DHFR.a2m"}
CHAINS, SWEEPS = 10_000, 10  # one of adabmDCA's updates, at its defaults


def read(name):
    return read_alignment(families.path(FILES[name]), focus="DYR_ECOLI" if name == "DHFR" else None)


def peers_sweeps(model, rows):
    """Return a call for each of adabmDCA's samplers, which gives the chains' codes."""
    codes = torch.tensor([[*map(model.alphabet_.index, row)] for row in rows])
    hot = torch.nn.functional.one_hot(codes, len(model.alphabet_)).float()
    matrix = torch.tensor(model.couplings_).permute(0, 2, 1, 3).float().contiguous()
    parameters = {"bias": torch.tensor(model.fields_).float(), "coupling_matrix": matrix}

    def run(sampler, n_sweeps=SWEEPS):
        return sampler(hot.clone(), parameters, n_sweeps, 1.0).argmax(dim=2).numpy()

    kinds = "metropolis", "gibbs"
    samplers = {name: prepare_sampler(name, torch.device("cpu")) for name in kinds}
    for sampler in 2 * [*samplers.values()]:  # TorchScript optimises during its first calls.
        run(sampler, 1)
    return {f"adabmDCA, {name}": partial(run, sampler) for name, sampler in samplers.items()}


@pytest.mark.row("`Potts.gibbs`, 10,000 chains x 10 sweeps, {name}")
@pytest.mark.parametrize("name", ["RF00379", "1atzA"])
def test_potts_sweeps(race, name):
    """Start where the model's own chains settle, so that a right sampler keeps the mean energy."""
    alignment = read(name)
    model = Potts(random_state=0).fit(alignment)
    rows = model.gibbs(np.resize(list(alignment), CHAINS), 100)

    def agree(ours, theirs):
        ours, theirs = model.energy(ours), model.energy(theirs)
        assert abs(ours.mean() - theirs.mean()) < 0.1 * ours.std()

    ours = partial(model.gibbs, rows, SWEEPS)
    race(ours, peers_sweeps(model, rows), agree, target=20, rounds=3, trials=1)


@pytest.mark.row("`Potts` SML fit, RF00379, beside the sweeps of two updates")
def test_potts_sml(race):
    alignment = read("RF00379")
    peers = peers_sweeps(Potts().fit(alignment), np.resize(list(alignment), CHAINS))
    twice = {name: lambda call=call: (call(), call()) for name, call in peers.items()}

    def agree(model, _):
        assert families.agreement(model, alignment, model.sample(CHAINS))[0] > 0.95

    fit = partial(Potts(method="sml", random_state=0).fit, alignment)
    race(fit, twice, agree, target=1, rounds=2, trials=1)


@pytest.mark.row("`Potts` SML on {name}")
@pytest.mark.parametrize("name", FILES)
def test_potts_generation(benchmark, report, name):
    alignment, model = read(name), Potts(method="sml", random_state=0)
    benchmark.pedantic(model.fit, [alignment], rounds=1)
    start, draws = time.perf_counter(), model.sample(CHAINS)
    taken = time.perf_counter() - start
    report(f"a fit takes {benchmark.stats['min']:.0f} s, and 10,000 draws {taken:.0f} s")
    report(f"{np.isin(draws, list(alignment)).sum()} are training rows")
    for label, rows in ("their", draws), ("after 1,000 more sweeps,", model.gibbs(draws, 1000)):
        pearson, slope = families.agreement(model, alignment, rows)
        report(f"{label} Pearson is {pearson:.3f} and slope {slope:.2f}")
