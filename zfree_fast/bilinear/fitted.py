"""What a `LogBilinear` holds once it is fitted."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from ..base.fitted import Fitted
from ..inputs.parameters import read_shaped
from ..kernels.layout import Array
from ..saving.schema import CURVE, NUMBER, WEIGHT, Kind, Sizes, labels, reals, record, saved
from ..saving.values import Record
from .ids import Ids, item_cells, read_items
from .model import Embeddings, for_kernels
from .online import Experience, with_new_biases, with_new_embeddings
from .tally import Tally
from .vocabulary import Vocabulary

# These arrays have a row for each id, and `partial_fit` changes only some of their rows.
TABLES = frozenset({"item_embeddings_", "intercept_", "context_embeddings_", "counts", "squares"})
# Indexes are made of these arrays, which are therefore read-only.
_INDEXED = "classes_", "contexts_", "groups_", "context_groups_"


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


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
    l2_: float | None = saved(NUMBER, optional=True)
    loss_curve_: list[float] | None = saved(CURVE, optional=True)
    validation_loss_curve_: list[float] | None = saved(CURVE, optional=True)
    experience: Experience | None = saved(_EXPERIENCE, of_training=True)
    # The rest is never saved or pickled. `sharing` explains the first two.
    n_readers: int = field(default=0, init=False)
    private: frozenset[str] = field(default_factory=frozenset, init=False)
    views: Embeddings | None = field(default=None, init=False)  # See `parameters`.
    tallies: dict[str, Tally] = field(default_factory=dict, init=False)

    @classmethod
    def upgrade_version_1(cls, parts: Record, arguments: dict[str, Any]) -> None:
        """Supply one group, since every column shared its ids."""
        parts["groups_"] = np.zeros(parts["n_features_in_"], np.int64)
        parts["context_groups_"] = np.zeros(len(parts["contexts_"]), np.int64)

    def __post_init__(self) -> None:
        for name in _INDEXED:
            ids = getattr(self, name)
            if ids is not None and (not isinstance(ids, np.ndarray) or ids.flags.writeable):
                setattr(self, name, _frozen(np.array(ids)))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {each.name: state[each.name] for each in fields(self) if each.init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(type(self)()), **state)
        self.__post_init__()

    @cached_property
    def items(self) -> Vocabulary:
        """The items, indexed."""
        return Vocabulary.of_one_group(self.classes_)

    @cached_property
    def contexts(self) -> Vocabulary:
        """The context ids, indexed for each group of columns."""
        return Vocabulary(self.contexts_, self.context_groups_, self.groups_)

    def take_vocabularies(self) -> None:
        """Set the attributes from `items` and `contexts`."""
        self.classes_, self.contexts_ = _frozen(self.items.ids), _frozen(self.contexts.ids)
        self.context_groups_, self.groups_ = _frozen(self.contexts.owners), _frozen(self.groups_)

    def continued(self) -> Self:
        """Return a copy for `partial_fit`, with all that is derived, and the same tables."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), n_readers=0, private=frozenset())
        return copy

    def check(self) -> None:
        """Raise unless the parameters are finite, and their shapes agree."""
        self._checked()

    def _checked(self) -> Embeddings:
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

    def parameters(self) -> Embeddings:
        """Return the parameters as kernels read them.

        Views follow any change in place, so they are kept. An array that a user has set in another
        dtype or order is checked and copied at each call.
        """
        if self.views:
            return self.views
        views = for_kernels(self._checked())
        given = (
            self.item_embeddings_,
            self.intercept_,
            self.context_embeddings_,
            self.position_weights_,
        )
        if all(np.may_share_memory(x, y) or not x.size for x, y in zip(views, given, strict=True)):
            self.views = views
        return views

    def tables(self) -> dict[str, Array]:
        """Return the `TABLES`, by name."""
        values = vars(self) | cast(Experience, self.experience)._asdict()
        return {name: values[name] for name in TABLES}

    def set_tables(self, tables: dict[str, Array]) -> None:
        """Take all the `TABLES`, which nobody else holds."""
        items, contexts = tables["item_embeddings_"], tables["context_embeddings_"]
        self.set_embeddings(
            Embeddings(items, tables["intercept_"], contexts, self.position_weights_)
        )
        n_rows = cast(Experience, self.experience).n_rows
        self.experience = Experience(n_rows, tables["counts"], tables["squares"])

    def grow(
        self,
        item_sources: Array,
        context_sources: Array,
        targets: Array,
        weights: Array,
        rng: np.random.Generator,
    ) -> None:
        """Lengthen the tables, given each id's old row or -1.

        New items start at their frequencies, once the weighted ``targets`` are counted.
        """
        items, bias, contexts, columns = cast(Embeddings, self.views)
        after_items = np.where(context_sources < 0, -1, len(items) + context_sources)
        after_contexts = len(items) + len(contexts) + np.arange(len(columns))
        sources = np.concatenate([item_sources, after_items, after_contexts])
        self.experience = seen = cast(Experience, self.experience).extended(sources)
        self.private = frozenset({"counts", "squares"})
        if (n_items := len(item_sources)) > len(items):
            counts = seen.counts[:n_items] + np.bincount(targets, weights, n_items)
            n_rows = seen.n_rows + len(weights)
            self.intercept_ = bias = with_new_biases(bias, item_sources, counts, n_rows)
            self.item_embeddings_ = items = with_new_embeddings(items, item_sources, rng)
            self.private |= {"item_embeddings_", "intercept_"}
            self.tallies = {}
        if len(context_sources) > len(contexts):
            self.context_embeddings_ = contexts = with_new_embeddings(
                contexts, context_sources, rng
            )
            self.private |= {"context_embeddings_"}
            self.tallies = {name: x for name, x in self.tallies.items() if name != "contexts"}
        self.views = for_kernels(Embeddings(items, bias, contexts, columns))

    def set_embeddings(self, embeddings: Embeddings) -> None:
        """Take some finite parameters, which nobody else holds."""
        self.item_embeddings_, self.intercept_ = embeddings.items, embeddings.bias
        self.context_embeddings_, self.position_weights_ = embeddings.contexts, embeddings.columns
        self.views, self.private = for_kernels(embeddings), TABLES

    def targets(self, items: Ids, name: str = "y") -> Array:
        """Return each item's place in ``classes_``, which must have them all."""
        targets = self.items.places(items)
        if len(unseen := np.flatnonzero(targets < 0)):
            raise ValueError(
                f"{name} holds the item {items.label(unseen[0])!r} in row {unseen[0]}, which is "
                f"not among the model's {len(self.classes_)} classes ({len(unseen)} such row(s) "
                "in all). List every item in classes= before fitting, or drop these rows."
            )
        return targets

    def read_targets(self, values: Any, name: str, n_rows: int | None = None) -> Array:
        """Return the place in ``classes_`` of each of a user's items, which must all be there."""
        targets = self.items.read(item_cells(values, name, n_rows), name)
        if np.count_nonzero(targets < 0):
            return self.targets(read_items(values, name), name)
        return targets
