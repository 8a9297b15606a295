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
from .early_stopping import Stopping, check_history, descend, hold_out
from .fitted import FittedBilinear
from .ids import Ids
from .model import Embeddings
from .noise import from_every_item, read_classes
from .online import Experience, count_ids, loosened
from .penalty import UNCHOSEN_L2, Trial, best_trial

_AUTO_EPOCHS = 20
_AUTO_STEPS = 2000
_SAME_FREQUENCIES = 0.95  # Two distributions are one if they share so much of their mass.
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


def current_l2(model: Estimator[FittedBilinear], fitted: FittedBilinear) -> float:
    """Return the penalty that was given, or else the one that the model has had so far."""
    return float(next(each for each in (model.l2, fitted.l2_, UNCHOSEN_L2) if each is not None))


def require_room(model: Estimator[FittedBilinear], n_ids: int, batch_size: int) -> None:
    """Refuse steps on a table of so many ids, if they would run out of memory."""
    width = int(model.n_components)
    count = 0 if model.method == "softmax" else int(model.n_negatives)
    size = f"{n_ids:,} ids of width {width:,} and {count:,} negatives"
    drawn = count * (width + PANEL if model.shared_negatives else batch_size)
    n_bytes = 24 * ((n_ids + batch_size) * (width + LANES) + drawn)
    model._require_memory(n_bytes, size, "Lower n_components or n_negatives.")


def after_items(pairs: Pairs, n_items: int) -> Pairs:
    """Return some pairs as rows of the kernels' table, in which the contexts follow the items."""
    return Pairs(np.where(pairs.contexts < 0, -1, pairs.contexts + n_items), pairs.targets)


def _repeats(fitted: FittedBilinear, weights: Array, counts: Array) -> Array:
    """Return how many observations each row stands for, given the weight that each id has.

    A row is usually one, since a user's plays on both sides of a split reward learning by heart.
    But a table of counts that lost a whole cell would say that the cell never occurs. Such a table
    is dense, or else its items are as frequent as contexts, as with the n-grams of a text.
    """
    repeats = np.clip(np.rint(weights / max(weights.min(), 1)), 1, 1 << 40).astype(np.int64)
    n_items, n_contexts = len(fitted.classes_), len(fitted.contexts_)
    if repeats.max() == 1 or 2 * len(weights) > n_items * n_contexts:
        return repeats
    places = fitted.items.read(fitted.contexts_, "X")
    as_contexts = np.bincount(places + 1, counts[n_items:][:n_contexts], n_items + 1)
    shared = np.minimum(as_contexts[1:] / as_contexts.sum(), counts[:n_items] / weights.sum())
    return repeats if shared.sum() > _SAME_FREQUENCIES else np.ones_like(repeats)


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
    enough = max(_AUTO_EPOCHS, -(-_AUTO_STEPS * size // n_rows))
    n_epochs = enough if isinstance(model.n_iter, str) else int(model.n_iter)
    stopping = Stopping(n_epochs, model.n_iter_no_change)
    repeats = _repeats(fitted, weights, counts)
    split = hold_out(weights, repeats, model.validation_fraction * model.early_stopping, rng)
    chooses_l2 = model.l2 is None and len(split.held_rows) > 0

    def train(l2: float) -> Trial:
        steps = AdagradSteps(fitted.parameters(), pairs, noise, size, engine)
        if not chooses_l2:  # The steps have a copy of the start, and no other trial needs it.
            del fitted.item_embeddings_, fitted.context_embeddings_, fitted.views
        with progress(model.verbose, type(model).__name__, n_epochs, "epoch") as report:
            history = descend(steps, split, (model.learning_rate, l2), stopping, rng, report)
        return Trial(l2, history, steps.parameters(), steps.squares)

    weight = split.unit / float(repeats.mean())
    trial = best_trial(train, weight) if chooses_l2 else train(current_l2(model, fitted))
    history = trial.history
    check_history(history, model.learning_rate)

    fitted.set_embeddings(trial.parameters)
    fitted.experience = Experience(n_rows, counts, loosened(trial.squares, fitted.n_features_in_))
    fitted.loss_curve_, fitted.validation_loss_curve_ = history.training, history.validation
    fitted.l2_, fitted.n_iter_ = trial.l2, len(history.training)
