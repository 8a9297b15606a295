"""The methods of fitting binary data, and the two solvers that run them."""

from typing import Any, ClassVar

import numpy as np

from ..data.blocks import read_blocks, within
from ..data.rows import Rows
from ..data.tables import Table
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Model
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, RATIO_MATCHING
from ..objectives.blocks import Blocks
from ..objectives.contrastive import Contrastive
from ..objectives.nce import NoiseContrast, count_draws
from ..objectives.row_loss import RowLoss
from ..objectives.self_contrastive import SelfContrast
from . import methods
from .arguments import one_of
from .binary import BinaryModel
from .binary_noise import given_noise, independent_bits

_FLIPS = {"pseudolikelihood": PSEUDOLIKELIHOOD, "ratio_matching": RATIO_MATCHING}
_NOISE_BYTES = 1 << 28  # the largest fixed sample of noise for which "auto" is L-BFGS

RULES = methods.RULES | {"method": one_of(*_FLIPS, "cd", "sml", "nce", "self_contrastive")}

Objective = RowLoss[Model] | NoiseContrast | Contrastive | SelfContrast


class BinaryEstimator(BinaryModel, methods.TwoSolvers):
    """A `BinaryModel` that any of the methods can fit."""

    n_gibbs_steps: int
    blocks: Any
    _only_for: ClassVar = {"blocks": "pseudolikelihood", "noise": "nce"}
    _steadiest = "pseudolikelihood"

    def _subsets(self, table: Table) -> list[Array] | None:
        if self.blocks is None:
            return None
        return read_blocks(self.blocks, table.values.shape[1], table.names)

    def _objective(
        self, table: Table, rows: Rows, rates: Array, subsets: list[Array] | None, engine: Threads
    ) -> Objective:
        """Return the method's objective for the columns whose rate is neither 0 nor 1."""
        keep, device = (rates > 0) & (rates < 1), engine.device
        if self.method == "pseudolikelihood" and subsets is not None:
            return Blocks(within(subsets, keep), device)
        if self.method in _FLIPS:
            return _FLIPS[self.method]
        if self.method == "self_contrastive":
            return SelfContrast(int(self.n_negatives), int(self.n_gibbs_steps))
        if self.method != "nce":
            return Contrastive(int(self.n_gibbs_steps), persistent=self.method == "sml")
        rng = self._generator()
        if self.noise is None:
            noise = independent_bits(rates[keep], device, rng)
        else:
            noise = given_noise(self.noise, table, rows, self._levels(), keep, engine, rng)
        centre = device.put(rates[keep].astype(np.float32))
        return NoiseContrast(noise, int(self.n_negatives), rows, centre)

    def _allows_lbfgs(self, rows: Rows) -> bool:
        """Return whether the method and ``solver`` do, and NCE's noise would fit in memory."""
        if (solver := self._required_solver(rows)) != "auto":
            return solver == "lbfgs"
        if self.method == "nce":
            return count_draws(rows, int(self.n_negatives)) * (rows.width + 16) <= _NOISE_BYTES
        return self.method not in methods.WITHOUT_A_LOSS

    def _monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> methods.Monitor:
        bits = rng.random(values.shape, np.float32) < values.astype(np.float32)
        return objective if isinstance(objective, RowLoss) else PSEUDOLIKELIHOOD, Rows(bits)
