"""NCE's ``noise`` argument for real rows: a moment-matched Gaussian, or a user's object."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..data.real import Frame
from ..data.rows import Generated, Rows
from ..data.tables import read_table
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..kernels.normal import stream
from ..objectives.nce import Noise
from ..solvers.minibatch import new_key
from . import user_noise


@dataclass
class MatchedGaussian:
    """The Gaussian that is standard in a whitened frame."""

    frame: Frame

    def draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Return draws that take no memory."""
        key, width = new_key(rng), len(self.frame.location)

        def make(index: slice) -> Array:
            normal = stream(key, index.start * width, index.stop * width).reshape(-1, width)
            return self.frame.outward(self.frame.unturned(normal))

        return Rows(Generated((count, width), make))

    def log_q(self, block: Array) -> Array:
        """Return each row's log-density."""
        squares = (self.frame.inward(block) ** 2).sum(axis=1)
        return -(squares + block.shape[1] * math.log(2 * math.pi)) / 2 - self.frame.log_volume


@dataclass
class GivenNoise:
    """A user's noise, or a fitted model, for rows of some width."""

    noise: Any
    width: int

    def draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Return some draws."""
        draws = user_noise.sample(self.noise, count, rng)
        wanted = f"noise.sample({count}) must return {count} rows of {self.width} finite values"
        try:
            table = read_table(draws)
            if table.is_numeric:
                table.finite_range()
        except ValueError as error:
            raise ValueError(f"{wanted}.") from error
        if table.values.shape != (count, self.width):
            raise ValueError(f"{wanted}, but its result has shape {table.values.shape}.")
        return Rows(table.values)

    def log_q(self, block: Array) -> Array:
        """Return each row's log-density."""
        return user_noise.log_likelihood(self.noise, block)

    def checked(
        self, rows: Rows, names: list[Any] | None, rng: np.random.Generator
    ) -> "GivenNoise":
        """Return this noise, after checking that it suits some data."""
        user_noise.check_names(self.noise, names)
        user_noise.check_cover(self.log_q, rows, self.draws(64, rng).take(slice(None)))
        return self


Source = MatchedGaussian | GivenNoise


def in_frame(source: Source, frame: Frame, device: Device, rng: np.random.Generator) -> Noise:
    """Return the same noise in a frame's coordinates."""
    draws = partial(source.draws, rng=rng)

    def draw(count: int) -> tuple[Array, Array]:
        return device.put(frame.inward(draws(count).take(slice(None)))), device.xp.ones(count)

    def log_q(block: Array) -> Array:
        return device.put(source.log_q(frame.outward(device.get(block))) + frame.log_volume)

    def fixed(count: int, data: Rows) -> tuple[Rows, float]:
        return frame.view(Rows(data.beside(draws(count).table))), 1.0

    return Noise(draw, log_q, fixed)
