"""Binary training data, as the methods see them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..energy.protocols import BinaryModel
from ..inputs.levels import Levels
from ..inputs.subsets import read_blocks, within
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, SubsetConditionals
from ..objectives.nce import Nce
from ..objectives.row_loss import RowLoss
from ..runtime.rows import Rows
from .job import Job
from .noise import given_bits, independent_bits
from .table import extra_rows

_NOISE_BYTES = 1 << 28  # "auto" is L-BFGS only if its fixed sample of noise is no larger.


@dataclass(frozen=True)
class BinaryData:
    """Checked rows and their marginals. Objectives are for the columns that are not constant."""

    table: Table
    rows: Rows
    levels: Levels
    marginals: Array
    subsets: list[Array] | None
    dtype: ClassVar[type] = bool  # of chains

    @property
    def varying(self) -> Array:
        """A mask of the columns that are not constant."""
        return (self.marginals > 0) & (self.marginals < 1)

    def conditionals(self, job: Job) -> RowLoss[BinaryModel]:
        """Return the pseudolikelihood."""
        if self.subsets is None:
            return PSEUDOLIKELIHOOD
        return SubsetConditionals(within(self.subsets, self.varying), job.device)

    def nce(self, job: Job) -> Nce:
        """Return NCE against the job's noise."""
        marginals = self.marginals[self.varying]
        if job.noise is None:
            noise = independent_bits(marginals, job.device, job.stream())
        else:
            noise = given_bits(self.table, self.rows, self.levels, self.varying, job)
        return Nce(noise, job.n_negatives, self.rows, job.device.put(marginals.astype(np.float32)))

    def monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> tuple[Any, Rows]:
        """Return the loss to show after each epoch, and its rows, given a sample of the data."""
        bits = rng.random(values.shape, np.float32) < values.astype(np.float32)
        return objective if isinstance(objective, RowLoss) else PSEUDOLIKELIHOOD, Rows(bits)


def read_subsets(table: Table, job: Job) -> list[Array] | None:
    """Return the columns of each of a job's ``blocks``."""
    width = table.values.shape[1]
    return None if job.blocks is None else read_blocks(job.blocks, width, table.names)


def can_hold_noise(rows: Rows, job: Job) -> bool:
    """Return whether L-BFGS's fixed sample of noise is small enough for ``"auto"``."""
    return extra_rows(rows, job) * (rows.width + 16) <= _NOISE_BYTES
