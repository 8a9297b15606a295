"""``device="cuda"`` through the public calls, beside the CPU."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from zfree_fast import BernoulliRBM, GaussianMRF, GaussianRBM, Ising, IsingLasso, LogBilinear, Potts
from zfree_fast.inputs.tables import read_table
from zfree_fast.kernels.cuda import arrays
from zfree_fast.mcmc.settings import Settings
from zfree_fast.runtime.rows import Rows

from ..cases import KINDS, METHODS, fitted, random_model, ready
from ..mcmc.cases import model_and_values
from ..saved import attributes
from .checks import ROWS, STEPS, assert_same, both

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LINE = sparse.eye_array(5, k=1)


@pytest.fixture
def X(rng):
    return (rng.random((ROWS, 5)) < 0.2) ^ (rng.random((ROWS, 1)) < 0.5)


@pytest.fixture
def short_correction(monkeypatch):
    """Stop the correction's L-BFGS before it has magnified the two devices' rounding."""
    monkeypatch.setattr(Settings, "iterations", min(2, Settings.iterations))


def noisy(X):
    return X + np.random.default_rng(0).normal(0, 0.3, X.shape)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"method": method} for method in METHODS),
        {"l1": ROWS / 20, "tol": 1e-6},
        {"graph": LINE},
        {"graph": LINE, "method": "sml", "l1": 0.5},
        {"solver": "minibatch"},
        {"method": "nce", "solver": "minibatch"},
        {"blocks": [[0, 1], [1, 2, 4]]},
        {"blocks": [[0, 1], [1, 2, 4]], "graph": LINE},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_ising(gpu, X, rng, arguments):
    ours, cpu = both(Ising(max_iter=4, **STEPS | arguments), X, sample_weight=rng.random(ROWS))
    for name in "couplings_", "fields_", "loss_curve_":
        assert_same(getattr(ours, name), getattr(cpu, name))
    for name in "score_samples", "energy", "gibbs":
        assert_same(getattr(ours, name)(X[:12]), getattr(cpu, name)(X[:12]))


@pytest.mark.parametrize("solver", ["auto", "minibatch"])
@pytest.mark.parametrize("method", METHODS)
def test_rbm(gpu, X, method, solver, short_correction):
    grey = 0.7 if solver == "auto" else 1
    data = sparse.csr_array(X * grey) if method in ("cd", "sml") else X
    ours, cpu = both(BernoulliRBM(9, method=method, solver=solver, max_iter=3, **STEPS), data)
    assert_same(fitted(ours), fitted(cpu))
    assert_same(fitted(ours.partial_fit(data)), fitted(cpu.partial_fit(data)))
    assert_same(ours.h_samples_, cpu.h_samples_)
    for name in "transform", "score_samples", "energy", "gibbs":
        assert_same(getattr(ours, name)(data[:12]), getattr(cpu, name)(data[:12]))


def test_a_fitted_model_as_noise(gpu, X):
    model = BernoulliRBM(2, method="nce", noise=Ising().fit(X), max_iter=2, random_state=0)
    ours, cpu = both(model, X)
    assert_same(fitted(ours), fitted(cpu))
    assert_same(ours.nce_log_partition_, cpu.nce_log_partition_)


@pytest.mark.parametrize("kind", KINDS)
def test_exact_inference(gpu, X, rng, kind):
    slow, gaps = random_model(rng, kind, 5, 1, n_hidden=3), np.where(np.eye(3, 5), np.nan, X[:3])
    ours, cpu = (ready(slow, kind, device=name) for name in ("cuda", "cpu"))
    assert_same(ours.log_likelihood(X), cpu.log_likelihood(X))
    assert_same(ours.sample(5), cpu.sample(5))
    assert_same(ours.impute(gaps, "mean"), cpu.impute(gaps, "mean"))


@pytest.mark.filterwarnings("ignore:The estimate of log Z")
@pytest.mark.parametrize("kind", KINDS)
def test_inference_by_chains(gpu, rng, kind, monkeypatch):
    """Tiny models are sent down the large ones' path, and briefly, for the simulator's sake."""
    for name, value in {
        "missing.imputation.MOST_EXACT": 0,
        "missing.imputation._LEAST_CHAINS": 2,
        "missing.imputation._MOST_CHAINS": 2,
        "missing.imputation._STEPS": 2,
        "missing.imputation._MOST_RETRY_STEPS": 2,
        "settings.Settings.probes": 4,
        "settings.Settings.lag": 1,
        "settings.Settings.snapshots": 3,
        "settings.Settings.look_chains": (4, 4),
        "settings.Settings.draw_chains": (4, 4),
        "settings.Settings.look_steps": 2,
        "settings.Settings.cheap_work": 0,
        "settings.Settings.draw_steps": 2,
        "settings.Settings.segments": 2,
        "settings.Settings.thinning": 1,
        "settings.Settings.long_sweeps": 2,
    }.items():
        monkeypatch.setattr(f"zfree_fast.mcmc.{name}", value)
    monkeypatch.setattr("zfree_fast.energy.states.MOST_BITS", 1)
    slow = random_model(rng, kind, 3, 1)
    ours, cpu = (ready(slow, kind, device=name) for name in ("cuda", "cpu"))
    assert_same(*(each.log_partition(n_chains=4, n_temperatures=2).value for each in (ours, cpu)))
    assert_same(ours.sample(3), cpu.sample(3))
    for how in "mode", "mean", "sample":
        assert_same(*(each.impute([[np.nan, 1, np.nan]], how) for each in (ours, cpu)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [Ising(method="sml"), Ising(l2=0), BernoulliRBM(3), GaussianRBM(3, method="sml")],
    ids=lambda model: f"{type(model).__name__}-{model.method}",
)
def test_every_part_of_a_moment_matched_fit(gpu, rng, model, monkeypatch):
    """Tiny models are checked by annealing, tempered, damped and fine-tuned, like large ones."""
    for name, value in {
        "energy.states.MOST_BITS": 1,
        "energy.clusters._MOST_SEEDS": 1,
        "energy.states._MOST_LISTED": 0,
        "mcmc.gaps.Gaps.beyond": lambda self, *_: np.ones(len(self.data), bool),
    }.items():
        monkeypatch.setattr(f"zfree_fast.{name}", value)
    for name, value in {
        "look_chains": (8, 8),
        "look_sweeps": 64,
        "look_work": 0,
        "draw_steps": 4,
        "segments": 2,
        "snapshots": 3,
        "precise_size": 0,
        "least_size": 0,
        "stuck_correlation": -2,
        "watch_steps": 2,
        "n_temperatures": 2,
        "rounds": 1,
        "iterations": 1,
        "tuning_chains": 2,
        "trapped_swaps": 2,
        "stiff_variance": 0,
        "variance_budget": 1,
    }.items():
        monkeypatch.setattr(Settings, name, value)
    X = (rng.random((20, 8)) < 0.05) ^ (np.arange(20) % 2 == 0)[:, None]
    X = X + rng.normal(0, 0.1, X.shape) if isinstance(model, GaussianRBM) else X
    model = clone(model).set_params(n_iter=1, batch_size=10, n_chains=4, max_iter=2, random_state=0)
    ours, cpu = both(model, X)
    assert ours.method_ == "sml"
    np.testing.assert_allclose(ours.energy(X), cpu.energy(X), rtol=0.01, atol=0.01)


def test_an_rbm_from_parameters_can_go_on(gpu, X):
    start = np.eye(2, 5), np.zeros(5), np.zeros(2)
    pair = (BernoulliRBM.from_parameters(*start, device=x, random_state=0) for x in ("cuda", "cpu"))
    assert_same(*(fitted(model.partial_fit(X)) for model in pair))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"method": "nce"}, {"method": "softmax"}, {"shared_negatives": False, "n_negatives": 3}],
    ids=str,
)
def test_log_bilinear(gpu, rng, arguments):
    rows = 80 if arrays.SIMULATED else 3000  # two groups, and then a short batch
    X, y = rng.integers(-1, 5, (rows, 2)), rng.integers(6, size=rows)
    settings = {"n_negatives": 5, "n_iter": 1, "batch_size": rows * 7 // 16, "random_state": 0}
    settings["validation_fraction"] = 0.5
    ours, cpu = both(LogBilinear(5, **settings | arguments), X, y, sample_weight=np.full(rows, 11))
    assert ours.validation_loss_curve_
    for name in attributes(cpu).keys() - {"random_state_"}:
        assert_same(getattr(ours, name), getattr(cpu, name))
    for name in "predict_proba", "predict_log_proba", "predict", "top_k":
        assert_same(getattr(ours, name)(X[:9]), getattr(cpu, name)(X[:9]))
    assert_same(ours.score(X, y), cpu.score(X, y))


@pytest.mark.parametrize(
    "model",
    [
        Ising(max_iter=2, **STEPS),
        Ising(method="cd", **STEPS),
        BernoulliRBM(3, **STEPS),
        BernoulliRBM(3, method="ratio_matching", solver="minibatch", **STEPS),
        LogBilinear(3, n_negatives=3, **STEPS),
    ],
    ids=lambda model: f"{type(model).__name__}-{model.method}",
)
def test_data_too_large_for_the_card_go_through_in_blocks(gpu, X, model, monkeypatch):
    y, model = X[:, 0], clone(model).set_params(device="cuda")
    kept = model.fit(X, y).score(X, y)
    monkeypatch.setattr(arrays, "free_bytes", lambda: 0)
    assert model.fit(X, y).score(X, y) == pytest.approx(kept, rel=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "recode", "calls"),
    [
        (BernoulliRBM(3, **STEPS), np.asarray, "transform gibbs score_samples log_likelihood"),
        (BernoulliRBM(3, **STEPS), lambda X: np.float32(X * 0.7), "transform gibbs energy"),
        (BernoulliRBM(3, binarize=2, **STEPS), lambda X: np.asfortranarray(3 * X), "gibbs"),
        (Ising(max_iter=2, **STEPS), lambda X: 2 * X - 1, "gibbs score_samples impute"),
        (Ising(method="cd", **STEPS), lambda X: X * [1.0, 1, 0, 1, 1], "gibbs"),
        (IsingLasso(random_state=0), np.asarray, "gibbs score_samples"),
        (
            Potts(method="pseudolikelihood", l2=1, max_iter=2, random_state=0),
            lambda X: 7 * X,
            "gibbs score_samples impute",
        ),
        (GaussianMRF(), noisy, "score_samples grad_log_density"),
        (
            GaussianRBM(2, method="score_matching", max_iter=2, random_state=0),
            noisy,
            "transform gibbs",
        ),
        (LogBilinear(2, n_negatives=2, **STEPS), lambda X: 5 * X, "predict predict_proba"),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_gpu_arrays_choose_the_card_and_come_back_in_kind(gpu, X, model, recode, calls):
    X, y, weights = recode(X), 1 * X[:, 0], np.arange(ROWS) % 3
    ours = clone(model).fit(gpu.put(X), gpu.put(y), sample_weight=gpu.put(weights))
    on_card = {"device": "cuda"} if "device" in model.get_params() else {}
    theirs = clone(model).set_params(**on_card).fit(X, y, sample_weight=weights)
    for name in calls.split():
        result, expected = getattr(ours, name)(gpu.put(X[:9])), getattr(theirs, name)(X[:9])
        assert isinstance(result, gpu.xp.ndarray)
        assert result.dtype == expected.dtype
        assert_same(gpu.get(result), expected)
    assert_same(ours.score(gpu.put(X), gpu.put(y)), theirs.score(X, y))


def test_gpu_arrays_are_not_copied_to_the_host(gpu, X, monkeypatch):
    model, moved, get = BernoulliRBM(3, n_iter=0).fit(X), [], arrays.get
    monkeypatch.setattr(arrays, "get", lambda x: moved.append(x.shape) or get(x))
    assert model.gibbs(gpu.put(X[0])).shape == X[0].shape
    model.transform(gpu.put(X)), model.gibbs(gpu.put(X)), model.score_samples(gpu.put(X))
    assert all(len(shape) == 1 for shape in moved)
    table = gpu.put(X)
    assert Rows(read_table(table).values).kept_on(gpu).table is table


@pytest.mark.parametrize("kind", [Ising, BernoulliRBM])
def test_a_gpu_array_may_have_missing_values(gpu, X, kind):
    model = kind(**{"n_components": 2} if kind is BernoulliRBM else {}, n_iter=1).fit(X)
    incomplete = 1.0 * X[:3]
    incomplete[1, 1] = np.nan
    np.testing.assert_allclose(
        gpu.get(model.energy(gpu.put(incomplete))), model.energy(incomplete), atol=1e-4
    )
    np.testing.assert_allclose(
        gpu.get(model.score_samples(gpu.put(incomplete))),
        model.score_samples(incomplete),
        atol=1e-4,
    )


@pytest.mark.parametrize("kind", [*KINDS, "potts"])
def test_a_card_holds_some_columns(gpu, rng, kind):
    model, row = model_and_values(kind, rng)[0], [1, None, None, 0, None]
    expected = model.sample(5, 0, given=row)
    np.testing.assert_array_equal(model.set_params(device="cuda").sample(5, 0, given=row), expected)


def test_a_card_draws_missing_values(gpu, X, monkeypatch):
    monkeypatch.setattr("zfree_fast.mcmc.missing.stochastic_em._rounds", lambda _: (1, 2))
    incomplete = np.where(np.eye(*X.shape), np.nan, X)
    here, there = (
        Ising(method="pseudolikelihood").fit(each) for each in (incomplete, gpu.put(incomplete))
    )
    np.testing.assert_allclose(there.couplings_, here.couplings_, atol=0.02)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.inf, "Column 1 of X holds inf"), (3, "Column 1 of X holds 3")],
)
@pytest.mark.parametrize("kind", [Ising, BernoulliRBM])
def test_bad_gpu_arrays_are_named(gpu, X, kind, value, message):
    X = 1.0 * X
    X[4, 1] = value
    with pytest.raises(ValueError, match=message):
        kind().fit(gpu.put(X))
    with pytest.raises(ValueError, match=r"X is on a GPU, with shape \(5,\)"):
        kind().fit(gpu.put(X[0]))


def test_running_out_of_memory_names_the_size(gpu, X, monkeypatch):
    monkeypatch.setattr(type(gpu), "empty", lambda self, *_: self.xp.empty(1 << 50, np.uint8))
    with pytest.raises(
        MemoryError, match=r"(?s)(1\.00 PiB|1,125,899,906,842,624 bytes).*Free some"
    ):
        BernoulliRBM(device="cuda").fit(X)


def test_the_simulator_needs_no_stand_in_for_cupy(X, short_correction):
    assert_same(*(fitted(model) for model in both(BernoulliRBM(3, **STEPS), X)))
