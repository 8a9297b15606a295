"""Codes for a missing value that the user has not listed."""

import dask.array
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from zfree_fast import BernoulliRBM, GaussianMRF, IsingLasso, ProductOfExperts, load

COLUMNS = {
    "scores": lambda rng, n: rng.normal(50, 10, n).round(1),
    "ages": lambda rng, n: rng.integers(18, 81, n),
    "incomes": lambda rng, n: 500 * rng.poisson(3, n),
    "four points": lambda rng, n: rng.integers(1, 5, n),
    "seven points": lambda rng, n: rng.integers(1, 8, n),
}


def table(rng, name, n_rows=300):
    return pd.DataFrame({label: 1.0 * COLUMNS[name](rng, n_rows) for label in "abc"})


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("scores", [-999]),
        ("scores", [999.9]),
        ("ages", [99]),
        ("ages", [-1]),
        ("incomes", [-9]),
        ("four points", [8, 9]),
        ("four points", [97, 98, 99]),
        ("seven points", [9]),
    ],
)
def test_a_repeated_code_beyond_a_gap_is_refused_in_every_call(rng, name, codes):
    clean = table(rng, name)
    model, X = GaussianMRF().fit(clean), clean.copy()
    X.iloc[:6, 1] = np.resize(codes, 6)
    for call in GaussianMRF().fit, IsingLasso(binarize=3).fit, model.impute, model.score:
        for stored in X, X.astype({"b": np.float32}):
            with pytest.raises(ValueError, match=rf"'b' of X .*missing_values=\{codes}"):
                call(stored)
    listed = GaussianMRF(missing_values=codes).fit(X.astype({"b": np.float32}))
    assert listed.location_[1] == pytest.approx(clean.b[6:].mean(), rel=0.01)
    assert np.isfinite(model.set_params(missing_values=None).score(X))


def test_one_persons_codes_are_repeated(rng):
    X = table(rng, "four points")
    X.iloc[0] = 99
    with pytest.raises(ValueError, match="holds 99"):
        GaussianMRF().fit(X)


def test_a_rare_code_in_a_large_table_is_found(rng):
    X = rng.normal(size=(200_000, 3))
    X[[150_001, 150_002], 2] = -999
    for stored in X, dask.array.from_array(X, (80_000, 3)):
        with pytest.raises(ValueError, match="Column 2 of X holds -999"):
            GaussianMRF().fit(stored)


@pytest.mark.parametrize("code", [-99, 9])
def test_a_lone_code_outside_the_training_range_gets_a_warning(rng, code, tmp_path):
    GaussianMRF().fit(table(rng, "four points")).save(tmp_path / "model")
    with pytest.warns(UserWarning, match=f"holds {code}"):
        load(tmp_path / "model").impute([[code, np.nan, 2]])


def test_a_model_that_takes_no_missing_values_warns(rng):
    X = table(rng, "scores")
    X.iloc[:9, 0] = -999
    with pytest.warns(UserWarning, match="holds -999.*drop those rows"):
        ProductOfExperts(random_state=0).fit(X)


def test_long_tails_and_limits_are_not_codes(rng):
    counts = rng.negative_binomial(0.3, rng.uniform(0.05, 0.9, 400), (600, 400))
    counts[3, 7] = counts[400, 8] = 97
    counts[:, 9] = np.resize([1, 0, 0], 600)
    counts[:2, 9] = 9
    model = BernoulliRBM(2, binarize=0, n_iter=1, random_state=0).fit(counts[:300])
    model.transform(sparse.csr_array(counts[300:]))
    clipped = rng.normal(0, 6, (500, 20)).clip(-9, 9)
    days = rng.choice([0, 1, 2, 3, 4, 5, 7], (500, 1))
    GaussianMRF().fit(np.hstack([clipped, clipped[::-1] / 9, days]))
