"""What a `BernoulliRBM` holds once it is fitted."""

from dataclasses import dataclass

import numpy as np

from ..base.fitted import WIDTH, FittedDensity, Solved
from ..energy.states import Bits
from ..inputs.codings import BitCoding
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.rbm.layers import Layers
from ..mcmc.distribution import Distribution
from ..saving import schema
from ..saving.schema import COUNT, FLAG, WEIGHT, bits, or_none, probabilities, reals, record, saved
from .model import RBM
from .online import Seen
from .parameters import read_rbm
from .sml import Progress

_SEEN = record(
    Seen,
    weight=WEIGHT,
    n_rows=COUNT,
    visible_means=probabilities("d"),
    hidden_means=probabilities("m"),
    chains=or_none(bits("rd")),
)
_LAYERS = record(lambda *layers: layers, weights=reals("dm"), visible=reals("d"), hidden=reals("m"))
_PROGRESS = record(
    Progress,
    steps=COUNT,
    stuck=FLAG,
    swaps=schema.plain(lambda value: isinstance(value, float) and 0 <= value <= 1, "in [0, 1]"),
    hidden=bits("ltm"),
    lead=or_none(_LAYERS),
    scouts=or_none(bits("sd")),
)


@dataclass(eq=False, repr=False)
class FittedRBM(FittedDensity[Distribution], Solved):
    """The parameters in scikit-learn's layout, and all that `partial_fit` continues from."""

    n_features_in_: int = saved(WIDTH, optional=True)  # Weights that are set by hand have none.
    components_: Array = saved(reals("md"))
    intercept_visible_: Array = saved(reals("d"))
    intercept_hidden_: Array = saved(reals("m"))
    h_samples_: Array | None = saved(probabilities("bm"), optional=True)
    seen: Seen | None = saved(_SEEN, of_training=True)
    progress: Progress | None = saved(_PROGRESS, of_training=True, nullable=True)
    centres: Array | None = saved(probabilities("kd"), "training_clusters", of_training=True)

    def set_layers(self, layers: Layers) -> None:
        """Take the visible-by-hidden weights and the two biases, without a copy."""
        weights, self.intercept_visible_, self.intercept_hidden_ = layers
        self.components_ = weights.T

    def parameters(self) -> tuple[Array, Array, Array]:
        """Return the values that fix the distribution."""
        return self.components_, self.intercept_visible_, self.intercept_hidden_

    def build(self, reading: float | None, device: Device) -> Distribution:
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
