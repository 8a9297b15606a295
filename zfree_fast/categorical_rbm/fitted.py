"""What a `CategoricalRBM` holds once it is fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs.parameters import read_arrays
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.rbm.layers import Layers
from ..mcmc.distribution import Distribution
from ..potts.columns import FittedColumns
from ..rbm.fitted import FittedRBM, progress_kind, seen_kind
from ..rbm.online import Seen
from ..rbm.sml import Progress
from ..saving.schema import probabilities, reals, saved
from .visible import VisibleColumns


def read_categorical(components: Any, visible: Any, hidden: Any) -> tuple[Array, ...]:
    """Return finite float64 parameters whose shapes agree."""
    biases = {"intercept_visible": (visible, "dq"), "intercept_hidden": (hidden, "m")}
    return read_arrays(components=(components, "mdq"), **biases)


@dataclass(eq=False, repr=False)
class FittedCategorical(FittedRBM, FittedColumns):
    """The parameters by column and state. What training remembers is by feature."""

    components_: Array = saved(reals("mdq"))
    intercept_visible_: Array = saved(reals("dq"))
    seen: Seen | None = saved(seen_kind("s"), of_training=True)
    progress: Progress | None = saved(progress_kind("s"), of_training=True, nullable=True)
    centres: Array | None = saved(probabilities("ks"), "training_clusters", of_training=True)
    given_centres: Array | None = saved(probabilities("gs"), "given_clusters", optional=True)

    def parameters(self) -> tuple[Any, ...]:
        """Return the values that fix the distribution."""
        return *super().parameters(), self.sizes

    def visible(self, n_hidden: int) -> VisibleColumns:
        """Return the kind of its visible layer."""
        return VisibleColumns(self.sizes, n_hidden)

    def layers(self) -> Layers:
        """Check the parameters, and return the feature-by-hidden weights and the two biases."""
        return self.by_feature(*read_categorical(*self.parameters()[:3]))

    def by_feature(self, components: Array, visible: Array, hidden: Array) -> Layers:
        """Return those, given arrays that are shaped like the attributes."""
        self.checked_sizes("intercept_visible", visible.shape)
        return components[:, self.present].T, visible[self.present], hidden

    def set_layers(self, layers: Layers) -> None:
        """Take parameters in the form that `layers` returns."""
        weights, visible, hidden = layers
        self.components_, self.intercept_visible_ = map(self.by_state, (weights.T, visible))
        self.intercept_hidden_ = hidden.astype(np.float64)
        self.categories_ = self.categories_.copy()  # A user may hold the last model's list.

    def build(self, reading: None, device: Device) -> Distribution:
        """Check the parameters, and return their distribution."""
        layers = self.layers()
        visible = self.visible(len(layers[2]))
        return Distribution(
            build=visible.from_host,
            terms=layers,
            states=visible.columns,
            coding=self.coding(),
            device=device,
            marginals=self.seen.visible_means if self.seen else None,
            centres=self.centres,
            quick_gibbs=True,
        )
