"""Checks on an RBM's parameters."""

from typing import Any

from ..inputs.frames import column_names, frame_values, is_frame, row_labels
from ..inputs.labels import Labels, by_label, own_labels, places
from ..inputs.parameters import finite, precision
from ..kernels.layout import Array


def read_rbm(components: Any, visible: Any, hidden: Any) -> tuple[Array, Array, Array]:
    """Return an RBM's parameters as float32 if all are, else as float64."""
    weights = finite(components, "components", 2)
    visible = finite(visible, "intercept_visible", 1)
    hidden = finite(hidden, "intercept_hidden", 1)
    if weights.shape != (len(hidden), len(visible)) or not weights.size:
        raise ValueError(
            f"components has shape {weights.shape}, but the intercepts are for {len(hidden)} "
            f"hidden and {len(visible)} visible units. It must be (n_components, n_features), "
            "with at least one of each."
        )
    dtype = precision(weights, visible, hidden)
    weights, visible, hidden = (x.astype(dtype, copy=False) for x in (weights, visible, hidden))
    return weights, visible, hidden


def layers_by_label(components: Any, hidden: Any, **visible: Any) -> tuple[Labels, list[Any]]:
    """Return the features' labels, and an RBM's parameters with their axes in one order."""
    names = own_labels(column_names(components), *map(row_labels, visible.values()))
    hidden = by_label(hidden, row_labels(components), "intercept_hidden", "components' rows")
    others = [by_label(each, names, name, "the features") for name, each in visible.items()]
    if is_frame(components):
        columns = places(column_names(components), names, "components", "the features")
        components = frame_values(components)[:, columns]
    return names, [components, others[0], hidden, *others[1:]]
