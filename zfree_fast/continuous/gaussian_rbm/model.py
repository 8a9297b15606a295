"""A Gaussian RBM: coordinates in which it is quick to fit, and each layer given the other."""

import numpy as np
from numpy.typing import DTypeLike

from ...ising.model import DenseIsing
from ...kernels.device import Device
from ...kernels.layout import Array
from ...runtime.blocking import Gradients
from ..moments import Frame
from ..projections import HIDDEN_UNIT, ProjectionModel

# Log-precisions are clipped to this, so that no trial step overflows float32.
_MOST_LOG_PRECISION = 40


class GaussianRBMFamily:
    """A `Family` for standardised data, with the hidden units centred on one half.

    A point is the weights, the hidden units' fields at the centre, that centre, and the visible
    log-precisions. The fields then set the modes' shares, which most methods see only faintly, and
    a step in anything else leaves those shares nearly alone.

    If ``by_scale``, a point holds each weight times its column's scale, so the penalty is on how
    many standard deviations of noise a hidden unit moves the mean.
    """

    def __init__(
        self, n_hidden: int, width: int, l2: float, device: Device, *, by_scale: bool = False
    ) -> None:
        self.n_hidden, self._width = n_hidden, width
        self._device = device
        self._power = 0.5 if by_scale else 0.0  # The weights grow as this power of the precisions.
        self._step = (0.25 + l2) ** -0.5
        self.scales = device.xp.full(n_hidden * width, self._step)

    def point(self, weights: Array, precision: float) -> Array:
        """Return the point with these weights, symmetric about the origin."""
        zeros = np.zeros(self.n_hidden + self._width)
        logs = np.full(self._width, np.log(precision))
        own = weights.ravel() / (self._step * precision**self._power)
        return self._device.put(np.concatenate([own, zeros, logs]))

    def parameters(self, point: Array) -> tuple[Array, Array, Array, Array]:
        """Return the weights, fields, centre and precisions."""
        size = len(self.scales)
        centre, logs = point[size + self.n_hidden :].reshape(2, -1)
        precisions = np.exp(np.clip(logs, -_MOST_LOG_PRECISION, _MOST_LOG_PRECISION))
        weights = self._step * precisions**self._power * point[:size].reshape(-1, self._width)
        return weights, point[size : size + self.n_hidden], centre, precisions

    def in_units(self, point: Array, frame: Frame) -> tuple[Array, Array, Array, Array]:
        """Return the weights, the two layers' biases and the scales, outside a frame."""
        weights, fields, centre, precisions = map(self._device.get, self.parameters(point))
        components = frame.slopes(weights)
        visible = frame.outward(centre - weights.sum(axis=0) / (2 * precisions))
        hidden = fields - components @ frame.outward(centre)
        return components, visible, hidden, frame.scales / np.sqrt(precisions)

    def model(self, point: Array, dtype: DTypeLike) -> ProjectionModel:
        """Return the model at a point, and keep the point for `pull_back`."""
        self._at = weights, fields, centre, precisions = self.parameters(point)
        offsets = fields - np.einsum("ji,i->j", weights, centre)
        parameters = weights, offsets, precisions * centre, precisions
        return ProjectionModel(HIDDEN_UNIT, parameters, dtype, self._device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return the latest model's gradient in these coordinates."""
        weights, _, centre, precisions = self._at
        by_weight, by_offset, by_linear, by_precision = gradients
        by_weight = by_weight - np.outer(by_offset, centre)
        by_centre = precisions * by_linear - np.einsum("j,ji->i", by_offset, weights)
        by_log = precisions * (by_precision + centre * by_linear)
        if self._power:
            by_log += self._power * (by_weight * weights).sum(axis=0)
        by_weight *= self._step * precisions**self._power
        return np.concatenate([by_weight.ravel(), by_offset, by_centre, by_log])


def _given_hidden(model: ProjectionModel) -> tuple[Array, Array]:
    """Return the visible units' mean when every hidden one is off, and what each of those adds."""
    weights, variances = model.projections.weights, 1 / model.projections.stiffness
    return (model.projections.linear - weights.sum(axis=0) / 2) * variances, weights * variances


def _affine(left: Array, right: Array, bias: Array, device: Device) -> Array:
    """Return ``left @ right + bias`` in float32, padded."""
    out = device.empty(len(left), right.shape[1], np.float32)
    left, right, bias = (device.pad(each, np.float32) for each in (left, right, bias))
    device.products.affine(left, 0, right, bias, out)
    return out


def hidden_marginal(model: ProjectionModel) -> DenseIsing:
    """Integrate out the visible units, which leaves an Ising model of the hidden ones."""
    base, moves = _given_hidden(model)
    weights, device = model.projections.weights, model.device
    overlaps = _affine(weights, moves.T, device.xp.zeros(len(weights)), device)
    diagonal = (device.xp.arange(len(weights)),) * 2
    fields = model.projections.offsets + (weights * base).sum(axis=1) + overlaps[diagonal] / 2
    overlaps[diagonal] = 0
    return DenseIsing(overlaps, fields, device)


def draw_visible(model: ProjectionModel, hidden: Array, rng: np.random.Generator) -> Array:
    """Return a visible row for each hidden state."""
    base, moves = _given_hidden(model)
    normal = model.device.put(rng.standard_normal((len(hidden), model.width), np.float32))
    noise = normal * model.projections.stiffness**-0.5
    return _affine(hidden, moves, base, model.device)[:, : model.width] + noise


def visible_moments(model: ProjectionModel, hidden: Array, shares: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance on the host, given some weighted hidden states."""
    base, moves = _given_hidden(model)
    device = model.device
    centres = device.get(_affine(hidden, moves, base, device))[:, : model.width]
    means = np.einsum("n,ni->i", shares, centres)
    spreads = np.einsum("n,ni->i", shares, (centres - means) ** 2)
    return means, spreads + 1 / device.get(model.projections.stiffness)


def hidden_means(model: ProjectionModel, values: Array) -> Array:
    """Return the hidden units' probabilities for some rows. Both are on the host."""
    return model.device.get(model.hidden_means(model.device.put(values)))
