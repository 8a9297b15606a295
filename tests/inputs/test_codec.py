"""`factorise` against a plain loop, and long frames against short ones."""

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import zfree_fast as zf
from zfree_fast.inputs.codec import Encoded, factorise
from zfree_fast.inputs.missing import find_missing
from zfree_fast.inputs.tables import read_table

from .cases import BITS, FRAMES, REALS

TEXT = st.text("aAé 1", max_size=3)
INTEGERS = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
VALUES = TEXT, INTEGERS, st.booleans(), st.floats(allow_nan=False).map(lambda x: x + 0.0)


def series(native):
    return nw.from_native(native, series_only=True)


def categorical(cells):
    return pd.Series(cells, dtype=object).astype("category").cat.add_categories("unused")


ANY_VALUES = {
    "objects": lambda cells: np.array(cells, object),
    "pandas-objects": lambda cells: pd.Series(cells, dtype=object),
    "pandas-nullable": lambda cells: pd.Series(pd.array(cells)),
    "pandas-categorical": categorical,
    "polars": lambda cells: series(pl.Series(cells)),
    "arrow": lambda cells: series(pa.chunked_array([cells])),
}
ONLY_TEXT = {
    "pandas-python": lambda cells: pd.Series(cells, dtype="string[python]"),
    "polars-categorical": lambda cells: series(pl.Series(cells, dtype=pl.Categorical)),
    "polars-enum": lambda x: series(pl.Series(x, dtype=pl.Enum(sorted({*x, "unused"} - {None})))),
    "arrow-dictionary": lambda cells: series(
        pa.chunked_array([[], cells[:1], cells[1:]], pa.string()).dictionary_encode()
    ),
}


@st.composite
def columns(draw, values, n_repeats=260):
    """Return a few cells many times over, and then some that a sample of them would miss."""
    usual = draw(st.lists(values, min_size=1, max_size=12))
    return usual * draw(st.sampled_from([1, n_repeats])) + draw(st.lists(values, max_size=4))


def assert_encodes(encoded, cells):
    counts = {}
    for cell in cells:
        counts[cell] = counts.get(cell, 0) + 1
    assert [(type(x), x) for x in encoded[:].tolist()] == [(type(x), x) for x in cells]
    assert len(encoded.distinct) == len(counts)
    assert list(encoded.counts().items()) == list(counts.items())


@pytest.mark.parametrize("container", ANY_VALUES.values(), ids=ANY_VALUES)
@given(cells=st.one_of([columns(values | st.none()) for values in VALUES]))
def test_any_column_is_encoded_as_a_loop_would(container, cells):
    assert_encodes(factorise(container(cells)), cells)


@pytest.mark.parametrize("container", ONLY_TEXT.values(), ids=ONLY_TEXT)
@given(cells=columns(TEXT | st.none()))
def test_text_is_encoded_as_a_loop_would(container, cells):
    assert_encodes(factorise(container(cells)), cells)


@given(st.one_of([columns(values, 33_000) for values in (*VALUES, TEXT.map(str.encode))]))
def test_an_array_is_encoded_as_a_loop_would(cells):
    encoded = factorise(array := np.array(cells[::-1])[::-1])
    assert encoded.dtype == array.dtype
    assert_encodes(encoded, cells)


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "u8", "U4"])
def test_an_array_may_fill_its_range(dtype):
    ends = np.iinfo("i2" if dtype == "U4" else dtype)
    values = [*range(ends.max - 127, ends.max + 1), *range(ends.min, ends.min + 128)]
    for array in np.array(values * 200, dtype), np.array(values[:128], dtype):
        assert_encodes(factorise(array), array.tolist())


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("n_rows", [8, 600])
def test_each_column_of_a_frame_keeps_its_type(frame, n_rows):
    columns = {"flag": [True, False], "count": [1, 0], "dose": [1.0, 0.0], "word": ["a", "1"]}
    X = frame({name: cells * (n_rows // 2) for name, cells in columns.items()})
    assert isinstance(cells := read_table(X).values, Encoded)
    assert list(map(type, cells[0])) == [bool, int, float, str]
    assert [each.dtype.kind for each in zf.Potts().fit(X).categories_] == list("bifU")


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("kind", [zf.Ising, zf.Potts])
def test_a_long_frame_with_missing_values_fits_as_its_cells_do(frame, kind):
    cells = np.where(BITS, "yes", "no").astype(object)
    cells[::7, 0], cells[::11, 1], cells[::13, 2] = None, " ", "Refused"
    X = frame(dict(zip("abcd", cells.T.tolist(), strict=True)))
    model, plain = (kind(missing_values="refused", random_state=0).fit(x) for x in (X, cells))
    np.testing.assert_array_equal(model.couplings_, plain.couplings_)
    assert np.asarray(model.impute(X)).tolist() == plain.impute(cells).tolist()


def test_the_mask_of_a_sparse_table_is_sparse():
    values = np.where(np.eye(600, 4), np.nan, BITS)
    mask = find_missing(read_table(sparse.csr_array(values)))
    np.testing.assert_array_equal(mask.toarray(), find_missing(read_table(values)))


def test_a_gaussian_log_partition_takes_missing_values():
    model, X = zf.GaussianMRF().fit(REALS), np.where(np.eye(600, 4), np.nan, REALS)
    assert model.log_partition(X) == model.log_partition()
