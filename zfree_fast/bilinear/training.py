"""`LogBilinear.fit`, and what `partial_fit` shares with it: new ids, and the steps' sizes."""

from typing import Any, NamedTuple, cast

import numpy as np

from ..base.estimator import Estimator
from ..inputs.labels import in_column_order
from ..kernels.layout import Array
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.nce.bilinear import Pairs
from ..runtime.progress import progress
from ..runtime.threads import Threads
from .adagrad import AdagradSteps
from .contexts import find_groups, number_groups
from .early_stopping import Stopping, check_history, descend
from .fitted import FittedBilinear
from .ids import Ids
from .model import Embeddings
from .noise import from_every_item, read_classes
from .online import Experience, count_ids, loosened

_AUTO_EPOCHS = 20
_AUTO_STEPS = 2000
_LATER_STEPS = 16  # A later `partial_fit` takes so many steps, since a new id starts from nothing.


class Examples(NamedTuple):
    """Training rows. Only ``items`` has those of zero weight too, which are not ``counted``."""

    contexts: Ids
    items: Ids
    counted: Array | slice
    weights: Array


def start(model: Estimator[FittedBilinear], fitted: FittedBilinear, examples: Examples) -> None:
    """Settle the groups, and make a model that has no ids yet."""
    n_columns, width = fitted.n_features_in_, int(model.n_components)
    if isinstance(model.groups, str):
        fitted.groups_ = find_groups(examples.contexts, examples.weights)
    else:
        labels = in_column_order(model.groups, fitted.labels, "groups")
        fitted.groups_ = number_groups(labels, n_columns)
    fitted.classes_ = fitted.contexts_ = fitted.context_groups_ = np.empty(0, np.int64)
    model._require_memory(64 * n_columns * width, f"width {width:,}", "Lower n_components.")
    nothing, columns = np.empty((0, width), np.float32), np.ones((n_columns, width), np.float32)
    fitted.set_embeddings(Embeddings(nothing, nothing[:, 0], nothing, columns))
    fitted.experience = Experience.none(n_columns)


def learn_ids(
    model: Estimator[FittedBilinear], fitted: FittedBilinear, examples: Examples, lists: list[Ids]
) -> tuple[Pairs, np.random.Generator]:
    """Add the examples' contexts and some lists of items. Return the examples' rows, and a stream.

    The items are numbered from 0, and so are the contexts.
    """
    n_known = len(fitted.classes_) + len(fitted.contexts_)
    fitted.items, item_sources = fitted.items.extended(lists)
    fitted.contexts, context_sources = fitted.contexts.extended([examples.contexts], model.padding)
    fitted.take_vocabularies()
    targets = fitted.targets(examples.items)[examples.counted]
    pairs = Pairs(fitted.contexts.places(examples.contexts), targets)
    rng = fitted.generator(model.random_state)
    if n_new := len(fitted.classes_) + len(fitted.contexts_) - n_known:
        n_earlier = cast(Experience, fitted.experience).n_rows
        require_room(model, n_new, batch_size(model, len(targets), n_earlier))
        fitted.grow(item_sources, context_sources, targets, examples.weights, rng)
    return pairs, rng


def listed_items(model: Estimator[FittedBilinear], classes: Any) -> list[Ids]:
    """Return a ``classes`` argument as a list with one entry or none."""
    return [] if classes is None else [read_classes(classes, model.noise)]


def batch_size(model: Estimator[FittedBilinear], n_rows: int, n_earlier: int) -> int:
    """Return the rows in a step of a pass over ``n_rows``, after ``n_earlier`` others."""
    if not isinstance(model.batch_size, str):
        return min(n_rows, int(model.batch_size))
    fitting = 1 << min(max(((n_rows + int(n_earlier)) // 200).bit_length() - 1, 4), 10)
    return min(fitting, -(-n_rows // _LATER_STEPS) if n_earlier else n_rows)


def require_room(model: Estimator[FittedBilinear], n_ids: int, batch_size: int) -> None:
    """Refuse steps on a table of so many ids, if they would run out of memory."""
    width = int(model.n_components)
    count = 0 if model.method == "softmax" else int(model.n_negatives)
    size = f"{n_ids:,} ids of width {width:,} and {count:,} negatives"
    drawn = count * (width + PANEL if model.shared_negatives else batch_size)
    n_bytes = 20 * ((n_ids + batch_size) * (width + LANES) + drawn)
    model._require_memory(n_bytes, size, "Lower n_components or n_negatives.")


def after_items(pairs: Pairs, n_items: int) -> Pairs:
    """Return some pairs as rows of the kernels' table, in which the contexts follow the items."""
    return Pairs(np.where(pairs.contexts < 0, -1, pairs.contexts + n_items), pairs.targets)


def fit(
    model: Estimator[FittedBilinear], fitted: FittedBilinear, examples: Examples, engine: Threads
) -> None:
    """Fill a new fitted model."""
    start(model, fitted, examples)
    lists = listed_items(model, model.classes) or [examples.items]
    pairs, rng = learn_ids(model, fitted, examples, lists)
    weights, n_items = examples.weights, len(fitted.classes_)
    pairs, n_rows = after_items(pairs, n_items), len(weights)
    counts = count_ids(cast(Experience, fitted.experience).counts, pairs, weights)
    noise = from_every_item(model, fitted, counts[:n_items], n_rows)
    size = batch_size(model, n_rows, n_earlier=0)
    steps = AdagradSteps(fitted.parameters(), pairs, noise, size, engine)
    del fitted.item_embeddings_, fitted.context_embeddings_, fitted.views  # The steps have a copy.

    enough = max(_AUTO_EPOCHS, -(-_AUTO_STEPS * size // n_rows))
    n_epochs = enough if isinstance(model.n_iter, str) else int(model.n_iter)
    fraction = model.validation_fraction * model.early_stopping
    stopping = Stopping(n_epochs, fraction, model.n_iter_no_change)
    with progress(model.verbose, type(model).__name__, n_epochs, "epoch") as report:
        history = descend(steps, weights, (model.learning_rate, model.l2), stopping, rng, report)
    check_history(history, model.learning_rate)

    fitted.set_embeddings(steps.parameters())
    fitted.experience = Experience(n_rows, counts, loosened(steps.squares, fitted.n_features_in_))
    fitted.loss_curve_, fitted.validation_loss_curve_ = history.training, history.validation
    fitted.n_iter_ = len(history.training)
