"""`save` and `load`: what survives, now and from earlier releases."""

import copy
import enum
import functools
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import zfree_fast as zf
from zfree_fast.base.estimator import Estimator
from zfree_fast.saving import archive, storing, values
from zfree_fast.saving.schema import parts_of

from ..cases import METHODS, ROOT
from ..saved import FOLDER, plain, statistics
from ..saved.models import MODELS, outputs, reals

KEPT = sorted(FOLDER.glob("v*/*.npz"))
each_estimator = pytest.mark.parametrize("name", MODELS)
_fitted = functools.cache(lambda name: MODELS[name]())


def example(name):
    return copy.deepcopy(_fitted(name))


def code_for(name):
    return {"statistics": statistics} if name == "ExponentialFamily" else {}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saving") / "model.npz"


@pytest.fixture(scope="module")
def reloaded(path):
    return lambda model, **arguments: model.save(path) or zf.load(path, **arguments)


def everything(model, X):
    """Return the exact results of a model's calls, including those that draw."""
    found = outputs(model, X)
    for name, argument in ("sample", 5), ("gibbs", X), ("denoise", X), ("predict", X):
        if hasattr(model, name) and (name != "denoise" or hasattr(model, "sample")):
            found[name] = plain(getattr(model, name)(argument))
    if not isinstance(model, zf.LogBilinear | zf.MixedLasso):
        found["score"] = model.score(X)
    return found, plain(model)


def set_fields(model):
    names = (part.attribute for part in parts_of(model._fitted_type))
    return {*vars(model), *(name for name in names if getattr(model._fitted, name) is not None)}


def assert_includes(now, then):
    """Let a later release add arguments and attributes, but not lose or change any."""
    if isinstance(then, dict):
        for key in then:
            assert_includes(now[key], then[key])
    else:
        assert json.dumps(now) == json.dumps(then)  # which tells 1 from 1.0 and True


@pytest.mark.parametrize("file", KEPT, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_the_files_of_every_version_open_whole(file, path):
    model, expected = zf.load(file, **code_for(file.stem)), file.with_suffix(".json")
    expected = json.loads(expected.read_text())
    assert_includes(plain(model), expected["model"])
    model.save(path)  # what no public attribute shows must come out as it went in
    with np.load(file) as then, np.load(path) as now:
        headers = (each["header"].item().replace(b', "scouts": null', b"") for each in (now, then))
        assert_includes(*(json.loads(each)["model"] for each in headers))
        for entry in set(then) - {"header"}:
            np.testing.assert_array_equal(now[entry], then[entry], strict=True)
    results = outputs(model, example(file.stem)[1])
    for call, result in expected["outputs"].items():
        np.testing.assert_allclose(results[call], result, rtol=1e-5, atol=1e-6)


def test_the_kept_files_and_the_manual_cover_the_format():
    public = [getattr(zf, name) for name in zf.__all__]
    names = {cls.__name__ for cls in public if isinstance(cls, type) and issubclass(cls, Estimator)}
    files = list(FOLDER.glob(f"v{archive.VERSION}/*.npz"))
    assert {file.stem for file in files} == names == set(storing.CLASSES)
    text = "".join(file.read_bytes().decode("latin-1") for file in files)
    types = {*values._BUILDERS, *values._SPELLED}
    declared = (parts_of(cls._fitted_type) for cls in storing.CLASSES.values())
    parts = {storing.OUTPUT} | {part.name for each in declared for part in each}
    assert types <= set(re.findall(r'"type": "(\w+)"', text))
    assert parts <= set(re.findall(r'"(\w+)": ', text))
    manual = (ROOT / "docs/saving.md").read_text(encoding="utf-8")
    assert types | parts <= set(re.findall(r"`(\w+)`", manual))


@each_estimator
def test_a_loaded_or_unpickled_model_gives_the_same_bits(reloaded, name):
    model, X = example(name)
    everything(model, X)  # moves the stream on, and finds log Z
    copies = reloaded(model, **code_for(name)), pickle.loads(pickle.dumps(model))
    assert [set_fields(each) for each in copies] == [set_fields(model)] * 2
    assert [everything(each, X) for each in copies] == [everything(model, X)] * 2


@each_estimator
def test_a_clone_of_a_loaded_model_fits_as_the_first_would(reloaded, name):
    model, X = example(name)
    y = ["a", 3, "b", 3] * 10 if name == "LogBilinear" else None
    twin = clone(reloaded(model, **code_for(name)))
    assert plain(twin.fit(X, y)) == plain(clone(model).fit(X, y))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", [0, None, "stream"])
def test_partial_fit_continues_bit_for_bit(reloaded, bits, method, seed):
    seed = np.random.RandomState(1) if seed == "stream" else seed
    model = zf.BernoulliRBM(5, method=method, l2=0.5, n_iter=1, solver="minibatch")
    dtype = np.float64 if seed is None else np.float32
    resumed = model.set_params(random_state=seed).partial_fit(bits.astype(dtype))
    if seed == 0:
        model.fit(bits.astype(dtype))
    for part in np.array_split(bits, 3):
        resumed = reloaded(resumed).partial_fit(part)
        assert plain(resumed) == plain(model.partial_fit(part))


def test_a_stream_of_distant_clusters_continues(reloaded, rng):
    X = (rng.random((1000, 1)) < 0.5) ^ (rng.random((1000, 100)) < 0.02)
    model = zf.BernoulliRBM(5, random_state=0).partial_fit(X)
    resumed = reloaded(model)
    assert resumed._fitted.progress.stuck
    assert plain(resumed.partial_fit(X)) == plain(model.partial_fit(X))


def test_the_search_chains_of_version_2_become_starts_for_draws(path):
    model = zf.BernoulliRBM(3, random_state=0).partial_fit(np.eye(4))
    model.save(path)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item()) | {"version": 2}
    scouts = {"type": "array", "entry": "scouts"}
    header["model"]["fitted"]["progress"]["scouts"] = scouts
    arrays |= {"header": np.bytes_(json.dumps(header)), "scouts": np.eye(2, 4, dtype=bool)}
    with open(path, "wb") as file:
        np.savez(file, **arrays)
    np.testing.assert_array_equal(zf.load(path)._fitted.given_centres, np.eye(2, 4))


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", values._BIT_GENERATORS.values())
def test_every_stream_continues(reloaded, kind, bits):
    stream = kind(bits(0))
    stream.standard_normal(3), stream.bytes(4)  # each leaves half of a pair for later
    model = zf.Ising.from_parameters([[0]], [0], random_state=stream)
    twin = reloaded(model).random_state
    assert (twin.bytes(12), twin.standard_normal()) == (stream.bytes(12), stream.standard_normal())


def test_shared_streams_stay_shared(reloaded):
    model = reloaded(example("Ising")[0])
    assert model.random_state is model.random_state_ is model.noise.random_state


def test_an_estimate_of_log_z_is_kept_while_it_is_current(reloaded):
    model = zf.Ising.from_parameters(0.1 - 0.1 * np.eye(26), np.zeros(26), coding="spin")
    estimate = model.log_partition(n_temperatures=200)
    assert reloaded(reloaded(model)).log_partition() == estimate
    model.couplings_ *= 0
    assert reloaded(model).log_partition().value == pytest.approx(26 * np.log(2), abs=0.1)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.decimals(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.sampled_from([np.int8(3), np.float16(0.1), np.True_, np.datetime64(1, "ns")]),
)


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.tuples(inner, inner)))
def test_any_label_keeps_its_value_and_type(reloaded, label):
    model = zf.Potts.from_parameters(np.zeros((1, 1, 2, 2)), [[0, 0]])
    model.categories_ = [np.fromiter([label, "other"], object)]
    assert repr(reloaded(model).categories_[0][0]) == repr(label)


@pytest.mark.filterwarnings("ignore:.*To generate sequences")
def test_sequences_and_categorical_columns(reloaded, rng):
    sizes = pd.cut(rng.random(60), 3)
    grades = pd.Categorical(rng.choice(["low", "high"], 60), ["low", "mid", "high"])
    table = pd.DataFrame({"size": sizes, "grade": grades})
    declared = zf.Potts(categories=[sizes.categories, grades.categories])
    for model, X in (zf.Potts(), ["AU-", "GCC", "AUG"]), (zf.Potts(), table), (declared, table):
        twin = reloaded(model.set_params(random_state=0).fit(X))
        assert everything(twin, X)[0] == everything(model, X)[0]
        np.testing.assert_array_equal(twin.fit(X).couplings_, model.couplings_)


@pytest.mark.parametrize(
    "arguments",
    [
        {"blocks": [range(3), {3, 4}, np.array([4, 5]), pd.Index([0, 5])]},
        {"graph": sparse.lil_matrix(np.eye(6, k=2))},
        {"graph": np.eye(6, k=1).astype(">f4"), "levels": np.array([1, 0])},
    ],
)
def test_other_containers_mean_the_same(reloaded, bits, arguments):
    model = zf.Ising(**arguments).fit(bits)
    assert plain(reloaded(model).fit(bits).couplings_) == plain(model.couplings_)


def test_a_sampler_keeps_its_exact_table(reloaded, rng):
    noise = zf.AliasSampler(rng.random(1000) ** 9 * (rng.random(1000) < 0.9))
    twin = reloaded(example("LogBilinear")[0].set_params(noise=noise)).noise
    np.testing.assert_equal(vars(twin), vars(noise))


def test_parameters_that_were_set_by_hand(reloaded, bits):
    model = zf.BernoulliRBM(2, random_state=0)
    model.components_, model.intercept_hidden_ = [[1] * 6, [-1] * 6], [0, 0]
    model.intercept_visible_ = np.zeros(6)
    np.testing.assert_array_equal(reloaded(model).energy(bits), model.energy(bits))
    model = zf.GaussianRBM(3, random_state=0).fit(reals())
    model.components_, model.intercept_hidden_ = model.components_[:1], model.intercept_hidden_[:1]
    np.testing.assert_array_equal(reloaded(model).sample(3), model.sample(3))


class Coins:
    def sample(self, n_samples):
        return np.random.default_rng(0).integers(2, size=(n_samples, 6))

    def log_likelihood(self, X):
        return np.full(len(X), -6 * np.log(2))


def test_code_is_passed_again(reloaded, path, bits):
    with pytest.raises(ValueError, match=r"model\.npz.*load\(path, statistics=\.\.\.\)"):
        reloaded(example("ExponentialFamily")[0])
    with pytest.raises(ValueError, match="statistics must be a function"):
        zf.load(path, statistics=3)
    inner = zf.Ising(method="nce", noise=Coins()).fit(bits)
    with pytest.raises(ValueError, match=r"noise__noise=\.\.\."):
        reloaded(zf.Ising(method="nce", noise=inner).fit(bits))
    assert zf.load(path, noise__noise=inner.noise).noise.noise is inner.noise
    assert zf.load(path, noise=None).noise is None


def test_a_model_from_a_gpu_opens_without_one(reloaded, path):
    model, X = example("GaussianMRF")
    expected = model.score(X)
    assert reloaded(model.set_params(device="cuda")).device == "cuda"
    assert zf.load(path, device="cpu").score(X) == expected


def test_what_could_not_be_loaded_is_not_saved(tmp_path, bits):
    class Ising(zf.Ising):
        pass

    colours, edited = list(enum.Enum("Colour", "RED BLUE")), zf.Ising().fit(bits)
    edited.couplings_[0, 1] += 1
    for model, error, words in [
        (zf.Ising(), NotFittedError, "not fitted"),
        (Ising().fit(bits), TypeError, "subclass"),
        (zf.Potts().fit([colours[:1]] * 2), TypeError, "categories_ holds <Colour.RED"),
        (zf.Ising().fit(bits).set_params(blocks=colours), TypeError, "blocks holds"),
        (zf.Ising().fit(bits).set_params(l2=-1), ValueError, "l2 must be"),
        (edited, ValueError, "symmetric"),
    ]:
        with pytest.raises(error, match=words):
            model.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())
