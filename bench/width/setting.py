"""What a row of the benchmark is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

SIZES = "small", "ordinary", "large"
ARRAYS, TENSORS = ("NumPy",), ("PyTorch",)
TABLES = "NumPy", "DataFrame", "PyTorch"


@dataclass(frozen=True)
class Setting:
    """One size and one interface. A seed other than 0 moves each count by up to a third."""

    size: str
    interface: str
    seed: int
    folder: Path

    def rng(self, purpose=0):
        return np.random.default_rng([self.seed, purpose])

    def pick(self, *choices):
        """Return the choice for this size."""
        return choices[SIZES.index(self.size)]

    def count(self, *usual):
        """Return the count for this size, moved by the seed."""
        count = self.pick(*usual)
        return round(count * self.rng(count).uniform(0.67, 1.33)) if self.seed else count

    def given(self, X):
        """Return a table as a user of this interface holds it."""
        if self.interface == "DataFrame":
            return pd.DataFrame(X).add_prefix("column ")
        return torch.tensor(X) if self.interface == "PyTorch" else X


class Race(NamedTuple):
    """Two calls that do one job. If it has one right answer, they must agree on it."""

    ours: Callable
    theirs: Callable
    must_agree: bool = True

    def compare(self):
        """Run both sides, and raise if they should agree and do not."""
        expected, found = self.theirs(), self.ours()
        if self.must_agree and np.asarray(expected).dtype == object:
            np.testing.assert_array_equal(found, expected)
        elif self.must_agree:
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


class Case(NamedTuple):
    """A public call, its peer's name, and the function from a `Setting` to their `Race`."""

    call: str
    peer: str
    prepare: Callable[[Setting], Race]
    interfaces: tuple[str, ...] = ARRAYS


def case(call, peer, prepare, *arguments, interfaces=ARRAYS):
    """Return a case whose ``prepare`` takes some arguments before the setting."""
    return Case(call, peer, partial(prepare, *arguments), interfaces)
