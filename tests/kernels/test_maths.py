"""The vector exp and log, and the generator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from zfree_fast.kernels.layout import read_only
from zfree_fast.kernels.maths import functions as maths
from zfree_fast.kernels.maths import hashing, philox
from zfree_fast.kernels.maths.simd import LANES, PANEL, load, store

from ..cases import dtypes, keys, rngs
from ..reference import chains


@njit
def evaluate(x, out):
    for start in range(0, len(x), LANES):
        values = load(x, start, LANES)
        store(out, (0, start), maths.exp(values))
        store(out, (1, start), maths.log(values))
        store(out, (2, start), maths.log1p(values))
        store(out, (3, start), maths.sigmoid(values))
        store(out, (4, start), maths.softplus(values))


EXACT = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
}


def computed(name, x):
    out = np.empty((len(EXACT), len(x)), x.dtype)
    evaluate(x, out)
    return out[list(EXACT).index(name)]


@pytest.mark.parametrize("name", EXACT)
@given(rng=rngs, dtype=dtypes, zoom=st.sampled_from([1, 1e-2, 1e-6]))
def test_relative_error_is_a_few_roundings(name, rng, dtype, zoom):
    limit = 86 if dtype == np.float32 else 707
    x = zoom * (rng.uniform(-0.5, 1, 4096) if name == "log1p" else rng.uniform(-limit, limit, 4096))
    x = (np.exp(x) if name == "log" else x).astype(dtype)
    exact = EXACT[name](x.astype(np.longdouble))
    assert (np.abs(computed(name, x) - exact) <= 3 * np.finfo(dtype).eps * np.abs(exact)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_saturate_and_nan_passes_through(dtype):
    huge = np.finfo(dtype).max
    x = np.resize(np.array([-huge, 0, huge, np.nan], dtype), LANES)
    np.testing.assert_allclose(computed("sigmoid", x)[:4], [0, 0.5, 1, np.nan], atol=1e-37)
    np.testing.assert_allclose(
        computed("softplus", x)[:4], [0, np.log(2), huge, np.nan], 2e-7, 1e-37
    )
    assert np.isfinite(computed("exp", x)[:3]).all()


@njit
def encrypt(key, counter):
    return philox.philox(key, counter[0], counter[1], counter[2], counter[3])


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        (0, [0] * 4, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (2**64 - 1, [2**32 - 1] * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            0x299F31D0_A4093822,
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_published_outputs(key, counter, expected):
    assert encrypt(np.uint64(key), np.array(counter, np.uint64)) == expected
    assert chains.philox(key, *counter) == expected


@njit
def fill_uniforms(key, step, first, out):
    for row in range(len(out)):
        for start in range(0, out.shape[1], PANEL):
            store(out, (row, start), philox.uniforms(key, step, first + row, start, out))


@given(key=keys, step=st.integers(0, 2**40), first=st.integers(0, 2**31), dtype=dtypes)
def test_uniforms_follow_the_documented_stream(key, step, first, dtype):
    out = np.empty((3, 192), dtype)
    fill_uniforms(key, step, first, out)
    np.testing.assert_array_equal(out, chains.uniforms(key, step, first + np.arange(3), range(192)))


def test_uniforms_are_uniform_and_uncorrelated():
    out = np.empty((4000, 128))
    fill_uniforms(1, 0, 0, out)
    assert stats.kstest(out.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(out.T) - np.eye(128)).max() < 5 / np.sqrt(len(out))


@given(rngs, st.integers(0, 3))
def test_the_hash_matches_its_definition(rng, n_blocks):
    words = rng.integers(1 << 32, size=(n_blocks, hashing.BLOCK_WORDS), dtype=np.uint32)
    state = 0
    for first, second in (words + hashing.KEYS).reshape(-1, 2, len(hashing.KEYS) // 2).tolist():
        state = (state + sum(a * b for a, b in zip(first, second, strict=True))) % 2**64
        state = (state ^ state >> 32) * int(hashing.MIXER) % 2**64
    assert hashing.hash_blocks(read_only(words.ravel(), np.uint32)) == state
