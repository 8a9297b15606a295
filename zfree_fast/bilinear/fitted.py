"""What a `LogBilinear` holds once it is fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.fitted import Fitted
from ..inputs.parameters import read_shaped
from ..kernels.layout import Array
from ..saving.schema import CURVE, WEIGHT, Kind, Sizes, labels, reals, record, saved
from ..saving.values import Record
from .contexts import Vocabulary
from .ids import Ids
from .model import Embeddings
from .online import Experience


def _read_counts(name: str, value: Any, sizes: Sizes) -> Array:
    sizes["r"] = sizes["v"] + sizes["c"] + sizes["d"]  # Items, context ids and columns have a row.
    return reals("r", -1).read(name, value, sizes)


def _read_squares(name: str, value: Any, sizes: Sizes) -> Array:
    return reals("rp", 0).read(name, value, sizes | {"p": 2})


_EXPERIENCE = record(
    Experience, n_rows=WEIGHT, counts=Kind(_read_counts), squares=Kind(_read_squares)
)


@dataclass(eq=False, repr=False)
class FittedBilinear(Fitted):
    """The two vocabularies, their embeddings, and what `partial_fit` continues from."""

    classes_: Array = saved(labels("v"))
    contexts_: Array = saved(labels("c"))
    groups_: Array = saved(reals("d", -1))
    context_groups_: Array = saved(reals("c", -1))
    item_embeddings_: Array = saved(reals("vm"))
    intercept_: Array = saved(reals("v"))
    context_embeddings_: Array = saved(reals("cm"))
    position_weights_: Array = saved(reals("dm"))
    loss_curve_: list[float] | None = saved(CURVE, optional=True)
    validation_loss_curve_: list[float] | None = saved(CURVE, optional=True)
    experience: Experience | None = saved(_EXPERIENCE, of_training=True)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply one group, since every column shared its ids."""
        parts["groups_"] = np.zeros(parts["n_features_in_"], np.int64)
        parts["context_groups_"] = np.zeros(len(parts["contexts_"]), np.int64)

    @property
    def vocabulary(self) -> Vocabulary:
        """The context ids, by group of columns."""
        return Vocabulary(self.contexts_, self.context_groups_, self.groups_)

    def embeddings(self) -> Embeddings:
        """Return the checked parameters."""
        items, bias, contexts, columns, _, _ = read_shaped(
            {"v": len(self.classes_), "c": len(self.contexts_), "d": self.n_features_in_},
            item_embeddings_=(self.item_embeddings_, "vm"),
            intercept_=(self.intercept_, "v"),
            context_embeddings_=(self.context_embeddings_, "cm"),
            position_weights_=(self.position_weights_, "dm"),
            groups_=(self.groups_, "d"),
            context_groups_=(self.context_groups_, "c"),
        )
        return Embeddings(items, bias, contexts, columns)

    def set_embeddings(self, embeddings: Embeddings) -> None:
        """Take some parameters, without a copy."""
        self.item_embeddings_, self.intercept_ = embeddings.items, embeddings.bias
        self.context_embeddings_, self.position_weights_ = embeddings.contexts, embeddings.columns

    def targets(self, items: Ids, name: str = "y") -> Array:
        """Return each item's place in ``classes_``, which must have them all."""
        targets = items.places_in(self.classes_)
        if len(unseen := np.flatnonzero(targets < 0)):
            raise ValueError(
                f"{name} holds the item {items.label(unseen[0])!r} in row {unseen[0]}, which is "
                f"not among the model's {len(self.classes_)} classes ({len(unseen)} such row(s) "
                "in all). List every item in classes= before fitting, or drop these rows."
            )
        return targets
