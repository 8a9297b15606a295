"""What a `BernoulliRBM` holds once it is fitted."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import is_
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.fitted import WIDTH, FittedDensity, Solved
from ..energy.states import Bits
from ..inputs.codings import BitCoding
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.rbm.layers import Layers
from ..mcmc.distribution import Distribution
from ..mcmc.gaps import Summary
from ..methods.job import Fit, Job
from ..runtime.threads import Threads
from ..saving import schema
from ..saving.schema import COUNT, FLAG, WEIGHT, bits, or_none, probabilities, reals, record, saved
from ..saving.values import Record
from .fit import RBMFit
from .model import RBM
from .online import Seen, correcting_shift
from .parameters import read_rbm
from .sml import Progress
from .visible import BITS, Visible

TRAINED = "components_", "intercept_visible_", "intercept_hidden_", "h_samples_", "categories_"


def seen_kind(features: str) -> schema.Kind:
    """Return the kind of a saved `Seen`, given the letter for the number of visible features."""
    return record(
        Seen,
        weight=WEIGHT,
        n_rows=COUNT,
        visible_means=probabilities(features),
        hidden_means=probabilities("m"),
        chains=or_none(bits(f"r{features}")),
    )


def progress_kind(features: str) -> schema.Kind:
    """Return the kind of a saved `Progress`, given the same letter."""
    shapes = {"weights": reals(f"{features}m"), "visible": reals(features), "hidden": reals("m")}
    return record(
        Progress,
        steps=COUNT,
        stuck=FLAG,
        swaps=schema.plain(lambda value: isinstance(value, float) and 0 <= value <= 1, "in [0, 1]"),
        hidden=bits("ltm"),
        lead=or_none(record(lambda *layers: layers, **shapes)),
    )


class Trainer(NamedTuple):
    """What a call of `partial_fit` leaves for the next, which could also build it all again."""

    arguments: tuple[Any, ...]  # These are the estimator's, which have been checked.
    job: Job
    rbm: RBMFit


class _Curve(NamedTuple):
    """A curve as its last loss and those before, so that a longer one can share it."""

    earlier: "_Curve | list[float]"
    last: float


@dataclass(eq=False, repr=False)
class FittedRBM(FittedDensity[Distribution], Solved):
    """The parameters in scikit-learn's layout, and all that `partial_fit` continues from."""

    n_features_in_: int = saved(WIDTH, optional=True)  # Weights that are set by hand have none.
    components_: Array = saved(reals("md"))
    intercept_visible_: Array = saved(reals("d"))
    intercept_hidden_: Array = saved(reals("m"))
    h_samples_: Array | None = saved(probabilities("bm"), optional=True)
    seen: Seen | None = saved(seen_kind("d"), of_training=True)
    progress: Progress | None = saved(progress_kind("d"), of_training=True, nullable=True)
    centres: Array | None = saved(probabilities("kd"), "training_clusters", of_training=True)
    given_centres: Array | None = saved(probabilities("gd"), "given_clusters", optional=True)
    n_uncorrected: int = 0  # This is as in `RBMFit`. No file has such a model.
    trainer: Trainer | None = field(default=None, init=False)
    _curve: _Curve | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        curve = {"loss_curve_": self.loss_curve_, "_curve": None}
        return super().__getstate__() | curve | {"trainer": None}

    @cached_property  # type: ignore[misc]
    def loss_curve_(self) -> list[float]:  # type: ignore[override]
        """A stream's losses, which become a list only if they are read."""
        curve: _Curve | list[float] = self._curve or []
        latest = []
        while isinstance(curve, _Curve):
            latest.append(curve.last)
            curve = curve.earlier
        return curve + latest[::-1]

    @classmethod
    def upgrade_version_2(cls, parts: Record) -> None:
        """Take the states where a stream searched for modes as starts for its draws."""
        if (scouts := (parts.get("progress") or {}).pop("scouts", None)) is not None:
            parts["given_clusters"] = np.asarray(scouts, float)

    def continued(self) -> Self:
        """Return a copy for `partial_fit` to change, without the losses."""
        later = type(self).__new__(type(self))
        vars(later).update(vars(self), loss_curve_=None, trainer=None, lent=set(), _summed={})
        later.forget()
        return later

    @property
    def has_losses(self) -> bool:
        """Whether the curve has a latest loss. This makes no list."""
        return bool(vars(self).get("loss_curve_", self._curve))

    def record_call(self, fit: Fit[None], earlier: "FittedRBM") -> None:
        """Take the attributes from a call of a stream. If it has no loss, repeat the latest."""
        self.record(fit)
        curve = vars(earlier).get("loss_curve_", earlier._curve) or []
        curve = curve.copy() if isinstance(curve, list) else curve  # A user may hold the list.
        self._curve = _Curve(curve, (fit.losses or curve)[-1])
        self.n_iter_ = 1 + (len(curve) if isinstance(curve, list) else earlier.n_iter_ or 0)
        del self.loss_curve_

    def take_trainer(self, arguments: tuple[Any, ...]) -> Trainer | None:
        """Give up the trainer, if nothing can have changed. A call that fails then loses it."""
        trainer = vars(self).pop("trainer", None)
        is_current = trainer and all(map(is_, arguments, trainer.arguments))
        return trainer if is_current and self.lent.isdisjoint(TRAINED) else None

    @property
    def unfinished(self) -> tuple[str, ...]:
        """The attributes that must wait for a stream's correction."""
        return TRAINED if self.n_uncorrected else ()

    def finish(self, engine: Threads) -> None:
        """Make any correction that a stream has put off. Other threads may be doing the same."""
        own = type(self).__new__(type(self))
        vars(own).update(vars(self))
        if not own.n_uncorrected:
            return
        assert own.seen and own.progress and own.centres is not None  # noqa: PT018
        weights, biases, hidden = layers = own.layers()
        visible = own.visible(len(hidden))
        known = Summary(own.seen.marginals(visible.n_states), own.centres)
        model = visible.from_host(*layers, engine.device, np.float32)
        shift = correcting_shift(model, known, own.seen.n_rows, own.n_uncorrected, engine)
        biases, progress = own.progress.shifted(biases, shift)
        own.set_layers((weights, biases, hidden))
        vars(self).update(
            intercept_visible_=own.intercept_visible_,
            progress=progress,
            n_uncorrected=0,
            trainer=None,
        )

    def visible(self, n_hidden: int) -> Visible:
        """Return the kind of its visible layer."""
        return BITS

    def layers(self) -> Layers:
        """Check the parameters, and return the visible-by-hidden weights and the two biases."""
        components, visible, hidden = read_rbm(*self.parameters())
        return components.T, visible, hidden

    def set_layers(self, layers: Layers) -> None:
        """Take the visible-by-hidden weights and the two biases, without a copy."""
        weights, self.intercept_visible_, self.intercept_hidden_ = layers
        self.components_ = weights.T

    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution."""
        return self.components_, self.intercept_visible_, self.intercept_hidden_

    def build(self, reading: Any, device: Device) -> Distribution:
        """Check the parameters, and return their distribution. ``reading`` is ``binarize``."""
        components, visible, hidden = read_rbm(*self.parameters())
        return Distribution(
            build=RBM.from_components,
            terms=(components, visible, hidden),
            states=Bits(len(visible), len(hidden)),
            coding=BitCoding(binarize=reading, grey=True),
            device=device,
            marginals=self.seen.visible_means if self.seen else None,
            centres=self.centres,
            keeps_float32=np.asarray(self.components_).dtype == np.float32,
        )
