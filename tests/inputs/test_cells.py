"""The one rule for what a cell means, and frames of every library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import zfree_fast as zf
from zfree_fast.inputs.cells import as_category, as_id, folded

from .cases import FRAMES

LONG = 2**53 + 1
every_frame = pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)


@pytest.mark.parametrize(
    ("cell", "level", "category", "id_"),
    [
        (" Yes ", "yes", "Yes", " Yes "),
        (b"Yes", "yes", "Yes", "Yes"),
        ("7", 7, 7, 7),
        (np.float32(7), 7, 7, 7),
        ("007", 7, 7, "007"),
        ("-1.5E1", -15, -15, "-1.5E1"),
        ("\uff11\uff0e\uff15", 1.5, 1.5, "\uff11\uff0e\uff15"),
        ("Sa\u0303o", "são", "São", "Sa\u0303o"),
        ("TRUE", 1, 1, "TRUE"),
        (np.True_, 1, 1, 1),
        ("1_12", "1_12", "1_12", "1_12"),
        ("Nan", "nan", "Nan", "Nan"),
        (str(LONG), LONG, LONG, LONG),
        (np.int64(LONG), LONG, LONG, LONG),
        ("nan", None, None, "nan"),
        *((blank, None, None, None) for blank in ("", None, np.nan, pd.NA, pd.NaT)),
    ],
)
def test_what_a_cell_means(cell, level, category, id_):
    assert (folded(cell), as_category(cell), as_id(cell)) == (level, category, id_)


def test_text_that_only_python_takes_for_a_number_is_text():
    model = zf.Potts().fit([["1_12", "Nan"], ["11_2", "Bob"]] * 3)
    assert [each.tolist() for each in model.categories_] == [["11_2", "1_12"], ["Bob", "Nan"]]
    with pytest.raises(ValueError, match="'1_12' in row 1, which is not a number"):
        zf.GaussianMRF().fit([["1.5"], ["1_12"], ["2"]])


def columns(values):
    return {f"c{k}": column for k, column in enumerate(values.T.tolist())}


@every_frame
@pytest.mark.parametrize("kind", [zf.Ising, zf.IsingLasso, zf.Potts])
@pytest.mark.parametrize("levels", [(0, 1), (False, True), (0.5, 2.0), ("no", "yes")], ids=str)
def test_a_frame_fits_and_is_filled_as_its_values_are(bits, frame, kind, levels):
    values = np.array(levels)[bits.astype(int)]
    model, plain = kind().fit(frame(columns(values))), kind().fit(values)
    assert model.feature_names_in_.tolist() == list(columns(values))
    np.testing.assert_array_equal(model.couplings_, plain.couplings_)
    incomplete = np.where(np.eye(6, dtype=bool), None, values[:6])
    filled = model.impute(given := frame(columns(incomplete)))
    assert type(filled) is type(given)
    assert np.asarray(filled).tolist() == plain.impute(incomplete).tolist()
    assert getattr(filled, "schema", None) == getattr(given, "schema", None)
    assert model.score(given) == plain.score(incomplete)


@every_frame
def test_means_fill_a_column_of_integers(bits, frame):
    model, incomplete = zf.Ising().fit(bits), np.where(np.eye(6), None, bits[:6].astype(int))
    with pytest.warns(UserWarning, match="feature names"):
        filled = model.impute(frame(columns(incomplete)), "mean")
    np.testing.assert_array_equal(
        np.asarray(filled), model.impute(incomplete, "mean").astype(float)
    )


def test_a_polars_enum_declares_its_categories(bits):
    words = columns(np.where(bits, "always", "never"))
    X = pl.DataFrame(words).cast(pl.Enum(["never", "always"]))
    model = zf.Ising().fit(X)
    assert model.levels_ == ("never", "always")
    assert zf.Potts().fit(X).categories_[0].tolist() == ["never", "always"]
    assert model.impute(X.with_columns(c0=pl.lit(None, X.dtypes[0]))).schema == X.schema


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table], ids=["polars", "arrow"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_long_ids_stay_exact_among_nulls(frame):
    X = frame({"user": [LONG, LONG + 1, None] * 9, "item": ["a", "b", "c"] * 9})
    model = zf.LogBilinear(2, n_iter=1).fit(X, X["item"])
    assert model.contexts_.tolist() == [LONG, LONG + 1, "a", "b", "c"]
    assert model.classes_.tolist() == ["a", "b", "c"]
