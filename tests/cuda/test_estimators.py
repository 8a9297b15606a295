"""``device="cuda"`` through the public calls, beside the CPU."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from zfree_fast import BernoulliRBM, GaussianRBM, Ising, LogBilinear
from zfree_fast.fitting.ladders import Sizes
from zfree_fast.kernels.cuda import arrays

from ..cases import KINDS, METHODS, fitted, random_model, ready

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS = 12 if arrays.SIMULATED else 1500
STEPS = {"n_iter": 1, "batch_size": ROWS * 3 // 4, "random_state": 0}
LINE = sparse.eye_array(5, k=1)


@pytest.fixture
def X(rng):
    return (rng.random((ROWS, 5)) < 0.2) ^ (rng.random((ROWS, 1)) < 0.5)


def both(model, *data, **options):
    return [clone(model).set_params(device=name).fit(*data, **options) for name in ("cuda", "cpu")]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    dense = (each.toarray() if sparse.issparse(each) else each for each in (actual, expected))
    np.testing.assert_allclose(*dense, atol=2e-4, rtol=1e-4)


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
def test_rbm(gpu, X, method, solver):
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
        "imputation.MOST_EXACT": 0,
        "imputation._CHAINS": (2, 2),
        "imputation._STEPS": 2,
        "imputation._MOST_STEPS": 2,
        "population._RATE_CHAINS": 2,
        "population._RATE_SWEEPS": 1,
        "sampling._CHAINS": (4, 4),
        "sampling._STEPS": 2,
        "sampling._GAP": 1,
        "sampling._LONG_SWEEPS": 2,
    }.items():
        monkeypatch.setattr(f"zfree_fast.inference.{name}", value)
    monkeypatch.setattr("zfree_fast.models.states.MOST_BITS", 1)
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
def test_every_part_of_a_sound_fit(gpu, rng, model, monkeypatch):
    """Tiny models are checked by annealing, tempered, damped and fine-tuned, like large ones."""
    for name, value in {
        "models.states.MOST_BITS": 1,
        "data.clusters._SEEDS": 1,
        "models.states._LISTED": 0,
        "fitting.census._CHAINS": (8, 8),
        "fitting.census._STEPS": (8, 8),
        "fitting.checks._SUSPICIOUS": 1,
        "fitting.checks.Gaps.beyond_luck": lambda self, *_: np.ones(len(self.data), bool),
        "fitting.gaussian_rbm._CORRECTIONS": 1,
        "fitting.ladders._STUCK": -2,
        "fitting.ladders.LEVELS": 2,
        "fitting.rates._ANNEALINGS": 1,
        "fitting.rates._SURVEYS": 1,
        "fitting.rbm_tempering._TUNING": Sizes(2, 1),
        "fitting.rbm_tempering._UNLEARNING_ROWS": 2,
        "fitting.scouts.SCOUTS": 2,
        "fitting.scouts._BETAS": np.ones(1),
        "fitting.scouts._LEAD": -100,
        "fitting.rbm_tempering._TUNING_SWEEPS": 2,
        "fitting.rbm_tempering._TRAPPED": 2,
        "fitting.stiffness._STIFF": 0,
        "fitting.stiffness._LEVEL": 1,
    }.items():
        monkeypatch.setattr(f"zfree_fast.{name}", value)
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
    rows = 40 if arrays.SIMULATED else 3000  # two groups, and then a short batch
    X, y = rng.integers(-1, 5, (rows, 2)), rng.integers(6, size=rows)
    settings = {"n_negatives": 5, "n_iter": 1, "batch_size": rows * 7 // 8, "random_state": 0}
    ours, cpu = both(LogBilinear(5, **settings | arguments), X, y, sample_weight=np.full(rows, 11))
    assert ours.validation_loss_curve_
    for name in (name for name in vars(cpu) if name.endswith("_") and name != "random_state_"):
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


@pytest.mark.parametrize("kind", [Ising, BernoulliRBM])
def test_more_iterations_move_no_more_between_host_and_card(gpu, X, kind, monkeypatch):
    moved, put, get = [], arrays.put, arrays.get
    monkeypatch.setattr(arrays, "get", lambda x: moved.append(x) or get(x))
    monkeypatch.setattr(
        arrays, "put", lambda x: x if arrays.is_array(x) else moved.append(x) or put(x)
    )
    model, counts = kind(method="pseudolikelihood", tol=0, device="cuda"), []
    for max_iter in 1, 3:
        moved.clear()
        model.set_params(max_iter=max_iter, **{"n_components": 2} if kind is BernoulliRBM else {})
        assert model.fit(X).n_iter_ == max_iter
        counts.append(len(moved))
    assert counts[0] == counts[1]


def test_estimators_ask_for_host_data(gpu, X):
    for model in Ising(device="cuda"), LogBilinear(device="cuda"):
        with pytest.raises(ValueError, match=r"X is on a GPU.*X\.get\(\)"):
            model.fit(gpu.put(X), X[:, 0])


def test_running_out_of_memory_names_the_size(gpu, X, monkeypatch):
    monkeypatch.setattr(type(gpu), "empty", lambda self, *_: self.xp.empty(1 << 50, np.uint8))
    with pytest.raises(
        MemoryError, match=r"(?s)(1\.00 PiB|1,125,899,906,842,624 bytes).*Free some"
    ):
        BernoulliRBM(device="cuda").fit(X)


def test_the_simulator_needs_no_stand_in_for_cupy(X):
    assert_same(*(fitted(model) for model in both(BernoulliRBM(3, **STEPS), X)))
