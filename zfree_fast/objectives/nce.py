"""Noise-contrastive estimation (NCE): a logistic regression that tells the data from noise.

A row u has the log-odds c - E(u) - log q(u) - log K. Solvers move ``offset`` = c - E(centre) in
place of c, with the data's mean as the centre. A step in the other parameters then leaves a typical
row's log-odds where they were.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from ..energy.protocols import Energy, Family
from ..kernels.device import Device
from ..kernels.layout import Array
from ..runtime.blocking import Gradients, Sums, cut
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads

POOL_CELLS = 1 << 22  # One call draws up to this many cells of noise.
HUGE = 1e30  # This stands for an infinite log q.
_TRACKING_ROWS = 200  # Mini-batches move the offset to its optimum over about this many rows.

Shifted = tuple[Energy, float]  # a model and its offset


class NoiseDistribution(NamedTuple):
    """A distribution q over rows, whose arrays are on the device."""

    # This returns draws and their weights: 1, or 0 for a draw that no model of the family allows.
    draw: Callable[[int], tuple[Array, Array]]
    log_q: Callable[[Array], Array]
    # Given a number of draws and the data, this returns weighted rows that stand for the draws, on
    # the host or beside the data, and the share of q that they cover.
    fixed: Callable[[int, Rows], tuple[Rows, float]]


def log_q_of(log_q: Callable[[Array], Array], rows: Rows, device: Device) -> Array:
    """Return every row's log q, from this thread alone, since ``log_q`` may be a user's."""
    out = device.xp.empty(len(rows))
    for index in slices(len(rows), max(1, POOL_CELLS // rows.width)):
        # A row of no weight may have no probability either.
        out[index] = np.maximum(log_q(device.put(rows.take(index))), -HUGE)
    return out


class Side(NamedTuple):
    """The data or the noise, with each row's log q."""

    rows: Rows
    log_q: Any  # from `Rows.map`
    sign: float  # of the log-odds in the loss
    mass: float  # its total weight for each unit of the data's


class OffsetFit(NamedTuple):
    """What the fitted classifier says."""

    log_partition: float  # -c
    overlap: float  # 1 if the model equals the noise, and near 0 if they are easily told apart


def logistic_slopes(
    model: Energy, log_odds: Array, signs: Array | float, weights: Array
) -> tuple[float, Array]:
    """Return the weighted sum of softplus(sign * log-odds), and its derivative by each log-odds."""
    terms, shares = (model.device.pad(each, np.float64) for each in (signs * log_odds, weights))
    loss = model.device.links.logistic_terms(terms, shares)
    return loss, signs * terms[: len(log_odds)]


@dataclass
class WithOffset:
    """A `Family` whose points end with an offset."""

    inner: Family[Energy]

    def __post_init__(self) -> None:
        self.scales = self.inner.scales

    def model(self, point: Array, dtype: DTypeLike) -> Shifted:
        """Return the model and the offset at a point."""
        return self.inner.model(point[:-1], dtype), float(point[-1])

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a gradient in these coordinates."""
        return np.concatenate([self.inner.pull_back(gradients[:-1]), gradients[-1]])


class FixedNce:
    """NCE between two fixed sides, with ``n_negatives`` draws of noise a unit of weight."""

    def __init__(self, n_negatives: int, centre: Array) -> None:
        self.n_negatives = n_negatives
        self._centre = centre[None]
        self.offset = 0.0

    def _sums(self, shifted: Shifted, signs: Array | float) -> Callable[..., Sums]:
        """Return a function of a block, its weights and its log q, which is cheap to pickle."""
        model, offset = shifted
        centre = self._centre
        offset -= math.log(self.n_negatives)

        def sums(block: Array, weights: Array, log_q: Array) -> Sums:
            energies, backward = model.linearised(np.concatenate([block, centre]))
            log_odds = energies[-1] - energies[:-1] - log_q + offset
            loss, slopes = logistic_slopes(model, log_odds, signs, weights)
            by_offset = slopes.sum(keepdims=True)
            return loss, (*backward(np.concatenate([-slopes, by_offset])), by_offset)

        return sums

    def mean(self, shifted: Shifted, sides: tuple[Side, Side], engine: Threads) -> Sums:
        """Return the loss for each unit of the data's weight, and its gradient."""
        (loss, gradients), (noise_loss, by_noise) = (
            engine.mean(self._sums(shifted, side.sign), side.rows, shifted[0].blocking, side.log_q)
            for side in sides
        )
        pairs = zip(gradients, by_noise, strict=True)
        mass = sides[1].mass
        return float(loss + mass * noise_loss), tuple(a + mass * b for a, b in pairs)

    def fit_offset(self, model: Energy, sides: tuple[Side, Side], engine: Threads) -> OffsetFit:
        """Move the offset to its optimum for a model, where both sides are mistaken equally."""
        odds = [
            side.rows.map(partial(_log_odds, model, engine.for_parts_of(side.rows)), side.log_q)
            for side in sides
        ]
        pairs = list(zip(sides, odds, strict=True))
        log_k = math.log(self.n_negatives)
        log_shares = [math.log(side.mass / side.rows.total_weight) for side in sides]

        def log_mistakes(constant: float) -> Array:
            shift = constant - log_k
            sums = [
                side.rows.reduce(
                    partial(_log_mistakes, side.sign, shift), own, combine=np.logaddexp
                )
                for side, own in pairs
            ]
            return np.add(sums, log_shares)

        reach = 50 + log_k + max(side.rows.reduce(_reach, own, combine=max) for side, own in pairs)
        constant = brentq(lambda c: np.diff(log_mistakes(c))[0], -reach, reach, xtol=1e-6)
        self.offset = constant - float(model.energy(self._centre)[0])
        overlap = math.exp(log_mistakes(constant)[0]) * (1 + 1 / self.n_negatives)
        return OffsetFit(log_partition=-constant, overlap=overlap)


def _log_odds(model: Energy, engine: Threads, rows: Rows, log_q: Array) -> Array:
    energies = engine.energies(model, rows)
    energies += engine.device.get(log_q)
    return np.negative(energies, out=energies)


def _reach(rows: Rows, odds: Array) -> float:
    """Return the greatest magnitude among the finite log-odds."""
    sizes = (abs(odds[index]) for index in rows.chunks())
    return max(float(each.max(where=each < HUGE / 10, initial=0)) for each in sizes)


def _log_mistakes(sign: float, shift: float, rows: Rows, odds: Array) -> float:
    """Return the log of the weight that the classifier gives to the wrong side."""
    terms = []
    for index in slices(len(rows), POOL_CELLS // 8):
        logs = log_expit(sign * (odds[index] + shift))
        with np.errstate(divide="ignore"):
            log_weights = 0 if rows.weights is None else np.log(rows.weights[index])
            terms.append(logsumexp(logs + log_weights))
    return float(np.logaddexp.reduce(terms))


class Nce(FixedNce):
    """NCE that draws its own noise: once for L-BFGS, or afresh for each mini-batch."""

    power, pace = 1, 1.0

    def __init__(
        self, noise: NoiseDistribution, n_negatives: int, rows: Rows, centre: Array
    ) -> None:
        super().__init__(n_negatives, centre)
        self.noise, self.n_draws = noise, count_draws(rows, n_negatives)
        self._pool_rows = max(1, POOL_CELLS // rows.width)
        self._pool: tuple[Array, ...] = (np.empty(0),)

    def sides(self, rows: Rows, n_draws: int, device: Device) -> tuple[Side, Side]:
        """Return some data, and the noise to set against them."""

        def side(own: Rows, sign: float, mass: float) -> Side:
            log_q = own.map(partial(log_q_of, self.noise.log_q, device=device))
            return Side(own.kept_on(device), log_q, sign, mass)

        draws, share = self.noise.fixed(n_draws, rows)
        return side(rows, -1.0, 1.0), side(draws, 1.0, self.n_negatives * share)

    def _next_draws(self, count: int) -> tuple[Array, ...]:
        """Return fresh noise, its weights and its log q, from a pool that spreads a call's cost."""
        if len(self._pool[0]) < count:
            draws, weights = self.noise.draw(max(count, min(self.n_draws, self._pool_rows)))
            self._pool = draws, weights, np.maximum(self.noise.log_q(draws), -HUGE)
        pool, self._pool = self._pool, tuple(each[count:] for each in self._pool)
        return tuple(each[:count] for each in pool)

    def batch_gradient(self, model: Energy, batch: Array, _key: int, engine: Threads) -> Gradients:
        """Step the offset, and return the other parameters' gradient summed over a mini-batch."""
        ones = engine.device.xp.ones(len(batch))
        data = batch, ones, self.noise.log_q(batch)
        draws = self._next_draws(len(batch) * self.n_negatives)
        block, weights, log_q = map(np.concatenate, zip(data, draws, strict=True))
        signs = np.concatenate([-ones, np.ones_like(draws[1])])

        def part(index: slice) -> Sums:
            sums = self._sums((model, self.offset), signs[index])
            return sums(block[index], weights[index], log_q[index])

        *gradients, by_offset = engine.sum(part, cut(len(block), model.blocking))[1]
        self.offset -= by_offset[0] / max(_TRACKING_ROWS, 4 * len(batch))
        return tuple(gradients)


def count_draws(rows: Rows, n_negatives: int) -> int:
    """Return the size of a fixed sample of noise. A table of counts gets what its rows would."""
    return n_negatives * max(rows.n_counted, round(min(rows.total_weight, 1 << 17)))
