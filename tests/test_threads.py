"""The engine's ordering, its limits and its failures."""

import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast.data.rows import slices
from zfree_fast.engines.threads import Threads, available_threads, cut
from zfree_fast.models.protocols import Blocking


@given(st.integers(1, 10**6), st.integers(1, 5000), st.integers(32, 5000), st.sampled_from([4, 64]))
def test_blocks_cover_the_rows_once(n_rows, least, most, multiple):
    blocks = cut(n_rows, Blocking(least, most, multiple))
    assert [0, *(block.stop for block in blocks)] == [*(block.start for block in blocks), n_rows]
    assert all(b.start % multiple == 0 and 0 < b.stop - b.start < most + multiple for b in blocks)


def test_terms_are_added_in_order_whichever_finishes_first(rng):
    terms = rng.normal(size=(40, 50)) * 10.0 ** rng.integers(-8, 8, (40, 50))

    def part(index):
        time.sleep(0.01 * (index.start % 7 == 0))
        return 1.0, (terms[index.start].copy(),)

    with Threads(4) as engine:
        loss, (total,) = engine.sum(part, slices(40, 1))
    assert loss == 40
    np.testing.assert_array_equal(total, np.cumsum(terms, axis=0)[-1])


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_failure_stops_every_thread(error):
    visited, before = [], threading.active_count()

    def part(index):
        visited.append(index)
        if index.start == 3:
            raise error
        return 0.0, ()

    with pytest.raises(error), Threads(3) as engine:
        engine.sum(part, slices(1000, 1))
    assert len(visited) < 20
    assert threading.active_count() == before


def test_omp_num_threads_caps_the_default(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = available_threads()
    for value, expected in ("1", 1), ("1,4", 1), ("9999", cores), ("", cores), ("0", cores):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert Threads().n_threads == expected
