"""`LogBilinear.partial_fit`: one pass on a small table, of only the ids that it touches.

The pass's negatives are drawn beforehand, as a pool of items from which the steps draw again. Each
negative still has the noise distribution, so no step needs the rest of the vocabulary.
"""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..inputs.codec import factorise
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..kernels.maths.simd import PANEL
from ..kernels.nce.bilinear import Pairs
from ..objectives.alias_sampler import AliasSampler
from ..optim.minibatch import check_finite
from ..runtime.threads import Threads
from . import noise, training
from .adagrad import AdagradSteps, Negatives
from .fitted import FittedBilinear
from .model import Embeddings
from .online import Experience, count_ids, smoothing
from .sharing import Change
from .tally import Masses, Tally

if TYPE_CHECKING:
    from .estimator import LogBilinear


def resume(model: "LogBilinear", fitted: FittedBilinear) -> None:
    """Check that a model can be continued, and supply any experience that it lacks."""
    fitted.views = parameters = fitted.parameters()  # Even copies will do until the pass ends.
    seen = fitted.experience
    if (width := parameters.items.shape[1]) != model.n_components:
        raise ValueError(
            f"n_components is {model.n_components}, but the embeddings have width {width}. Set "
            "it to match, or call fit to start again."
        )
    n_rows = len(parameters.items) + len(parameters.contexts) + len(parameters.columns)
    if not seen or len(seen.counts) != n_rows:
        fitted.experience, fitted.tallies = Experience.assumed(parameters), {}


def _power_of_two(value: float) -> float:
    """Round down, so that a value which drifts seldom changes."""
    return math.ldexp(0.5, math.frexp(value)[1])


class Update:
    """One pass over some examples, which leaves the fitted model's tables as they are."""

    def __init__(
        self,
        model: "LogBilinear",
        fitted: FittedBilinear,
        examples: training.Examples,
        classes: Any,
    ) -> None:
        self._model, self._fitted, self._weights = model, fitted, examples.weights
        lists = [*training.listed_items(model, classes), examples.items]
        self._pairs, self._rng = training.learn_ids(model, fitted, examples, lists)
        self._seen = seen = cast(Experience, fitted.experience)
        self._batch_size = training.batch_size(model, len(self._weights), seen.n_rows)
        self._earlier_tallies, fitted.tallies = fitted.tallies, {}
        self._n_rows = seen.n_rows + len(self._weights)
        self._total_weight = self._tally("items", Masses()).total + self._weights.sum()
        self._mean_weight = self._total_weight / self._n_rows

    def _tally(self, name: str, masses: Masses) -> Tally:
        """Return a tally of the items' counts before this pass, and keep it for the next."""
        counts = self._seen.counts[: len(self._fitted.classes_)]
        tally = self._fitted.tallies[name] = Tally(counts, masses, self._earlier_tallies.get(name))
        tally.changed = self._pairs.targets
        return tally

    def _pool(self) -> tuple[Array, Negatives | None]:
        """Return the items that the steps may touch, and their noise unless that is every item."""
        model, n_items = self._model, len(self._fitted.classes_)
        rows_per_draw = min(self._batch_size, PANEL) if model.shared_negatives else 1
        n_draws = int(model.n_negatives) * -(-len(self._weights) // rows_per_draw)
        if n_draws >= n_items or model.method == "softmax" or not isinstance(model.noise, str):
            return np.arange(n_items), None
        offset = _power_of_two(smoothing(self._mean_weight))
        masses = Masses(offset, 2 * _power_of_two(self._total_weight), noise.unigram_power(model))
        tally = self._tally("noise", masses)
        pool = factorise(np.append(tally.draw(n_draws, self._rng), self._pairs.targets))
        sampler = AliasSampler(np.bincount(pool.codes[:n_draws], minlength=len(pool.distinct)))
        log_q = np.log(masses.of(self._seen.counts[pool.distinct])) - math.log(tally.total)
        return pool.distinct, noise.negatives(model, sampler, log_q)

    def run(self, engine: Threads) -> dict[str, Change]:
        """Take the pass, record it on the fitted model, and return the changes to its tables."""
        model, fitted, seen, weights = self._model, self._fitted, self._seen, self._weights
        items, negatives = self._pool()
        cells = factorise(self._pairs.contexts)
        has_padding = int(cells.distinct[0] < 0)
        contexts = cells.distinct[has_padding:]
        targets = self._pairs.targets
        if len(items) < len(fitted.classes_):
            targets = items.searchsorted(targets).astype(np.int32)
        pairs = Pairs(cells.codes.astype(np.int32) - has_padding, targets)
        pairs = training.after_items(pairs, len(items))
        columns = np.arange(len(seen.counts) - fitted.n_features_in_, len(seen.counts))
        rows = np.concatenate([items, len(fitted.classes_) + contexts, columns])
        training.require_room(model, len(items) + len(contexts), self._batch_size)

        counts = count_ids(seen.counts[rows], pairs, weights)
        if negatives is None:
            negatives = noise.from_every_item(model, fitted, counts[: len(items)], self._n_rows)
        whole = fitted.parameters()
        start = Embeddings(
            whole.items[items], whole.bias[items], whole.contexts[contexts], whole.columns
        )
        steps = AdagradSteps(start, pairs, negatives, self._batch_size, engine)
        if not math.isfinite(steps.largest()):
            fitted.check()
        steps.resume(seen.squares[rows])
        unit = self._mean_weight
        steps.penalise(model.l2 / unit, counts / unit, self._n_rows)
        order, shares = self._rng.permutation(len(weights)), (weights / unit).astype(np.float32)
        loss = steps.epoch(order, shares, model.learning_rate, new_key(self._rng))
        check_finite(float(np.maximum(loss, steps.largest())), 1, model.learning_rate)

        end = steps.parameters()
        fitted.position_weights_, fitted.experience = (
            end.columns,
            seen._replace(n_rows=self._n_rows),
        )
        fitted.loss_curve_ = [*(fitted.loss_curve_ or []), loss]
        fitted.validation_loss_curve_ = fitted.validation_loss_curve_ or []
        fitted.n_iter_ = len(fitted.loss_curve_)
        return {
            "item_embeddings_": Change(items, end.items),
            "intercept_": Change(items, end.bias),
            "context_embeddings_": Change(contexts, end.contexts),
            "counts": Change(rows, counts),
            "squares": Change(rows, steps.squares),
        }
