"""Fitting a network again and again, to other weights on the same rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..messages import listing, warn
from ..runtime.progress import progress

Draw = Callable[[], Sequence[Array]]  # the rows' weights, for each of some fits that go together

_MOST_DRAWS = 2**53  # in a resample, so that float64 holds the counts
_TRIES = 20  # draws in a row that cannot be fitted


@dataclass
class Refits:
    """Rows that occur so many times, and their network. A fit also marks the columns left out."""

    counts: Array
    fit: Callable[[Array], tuple[Array, Array]]
    whole: Array
    left_out: Array
    labels: list[Any]
    verbose: int
    n_degenerate: int = 0
    least_errors: Callable[[], Array] | None = None  # These are for edges that resamples misjudge.

    def resample(self, rng: np.random.Generator) -> Draw:
        """Return a draw of as many rows, with replacement."""
        total = self.counts.sum()
        if not 1 <= (size := round(total)) <= _MOST_DRAWS:
            raise ValueError(
                f"sample_weight adds up to {total:g}, which cannot be the number of rows in a "
                "resample. Scale the weights to add up to the sample's size."
            )
        return lambda: [self._spread(rng.multinomial(size, self.counts[self.counts > 0] / total))]

    def subsample(self, size: int, rng: np.random.Generator) -> Array:
        """Return so many rows, drawn without replacement."""
        counts = np.rint(self.counts[self.counts > 0]).astype(np.int64)
        return self._spread(rng.multivariate_hypergeometric(counts, size))

    def _spread(self, drawn: Array) -> Array:
        weights = np.zeros(len(self.counts))
        weights[self.counts > 0] = drawn
        return weights

    def each(self, draws: Sequence[Draw], name: str) -> Iterator[Array]:
        """Yield each draw's networks, stacked. One that cannot be fitted is drawn again."""
        lost, failures = np.zeros_like(self.left_out), list[ValueError]()
        with progress(self.verbose, name, len(draws), "resample", "edges") as report:
            for draw in draws:
                networks, left_out = zip(*self._fitted(draw, failures), strict=True)
                further = np.any(left_out, axis=0) & ~self.left_out
                lost, self.n_degenerate = lost | further, self.n_degenerate + bool(further.any())
                report(int(np.count_nonzero(networks[0])) // 2)
                yield np.array(networks)
        if self.n_degenerate:
            names = [repr(self.labels[k]) for k in np.flatnonzero(lost)]
            warn(
                f"In {self.n_degenerate} of the {len(draws)} resamples, some columns had too few "
                f"minority values: {listing(names[:10], len(names))}. They have no edges in those "
                "resamples, which lowers their inclusion rates."
            )
        if failures:
            warn(f"{len(failures)} resample(s) were drawn again, for this error: {failures[0]}")

    def _fitted(self, draw: Draw, failures: list[ValueError]) -> list[tuple[Array, Array]]:
        for _ in range(_TRIES):
            try:
                return list(map(self.fit, draw()))
            except ValueError as error:
                failures.append(error)
        raise ValueError(f"{_TRIES} resamples in a row could not be fitted: {failures[-1]}")
