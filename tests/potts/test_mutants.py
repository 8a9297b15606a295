"""The look-up of plain mutants' names, against the parser of every form."""

import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast.potts.mutants import Focus, mutant_scores

from ..cases import rngs


@given(rngs, st.sampled_from(["-ACGU", "-ACDEFGHIK", "ACac"]), st.integers(-9, 9))
def test_plain_names_score_as_parsed_ones_do(rng, alphabet, offset):
    sequence, positions = "".join(rng.choice(list(alphabet), 8)), np.arange(8) * 2 + 1
    focus, singles = Focus(sequence, positions, alphabet), rng.normal(size=(8, len(alphabet)))
    names = [
        f"{old}{number - offset + miss}{new}"
        for old, number in zip(sequence, positions, strict=True)
        for miss in (0, 1)
        for new in "ACTXa-=*"
    ]
    with warnings.catch_warnings(action="ignore"):
        plain, parsed = (
            mutant_scores([*each, None, ""], focus, singles, np.empty(0), offset)
            for each in (names, [f" {name}" for name in names])
        )
    np.testing.assert_array_equal(plain, parsed)
