"""`LogBilinear.partial_fit`: one pass on a small table, of only the ids that it touches.

The pass's negatives are drawn beforehand, as a pool of items from which the steps draw again. Each
negative still has the noise distribution, so no step needs the rest of the vocabulary.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from ..base.estimator import Estimator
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
from .calibration import SAMPLE_SIZE, TOLERANCE, Calibration, Sample, as_rows
from .fitted import FittedBilinear
from .model import Embeddings, for_kernels
from .online import Experience, count_ids, smoothing
from .predictions import queries_of
from .sharing import Change
from .tally import Masses, Tally

_FROZEN = 1e30  # Adagrad cannot move a row that has this sum of squares.
_SLACK = 1.25  # The sample may expect an item so many times too often, by chance.
_LEAST_POOL = 256  # Fewer draws would say too little about the normalisers.


class _Pool(NamedTuple):
    """The items of a pass. If they are all the items, the ``negatives`` are still to be made."""

    items: Array
    log_multiples: Array  # See `Calibration`.
    negatives: Negatives | None


class _Problem(NamedTuple):
    """The examples, their negatives and the ids' counts, all by the rows of the small table."""

    pairs: Pairs
    negatives: Negatives
    counts: Array


def resume(model: Estimator[FittedBilinear], fitted: FittedBilinear) -> None:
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
        model: Estimator[FittedBilinear],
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
        self._l2 = fitted.l2_ = training.current_l2(model, fitted)
        self._n_rows = seen.n_rows + len(self._weights)
        self._earlier_weight = self._tally("items", Masses()).total
        self._total_weight = self._earlier_weight + self._weights.sum()
        self._mean_weight = self._total_weight / self._n_rows

    def _tally(self, name: str, masses: Masses) -> Tally:
        """Return a tally of the counts before this pass, and keep it for the next."""
        n_items = len(self._fitted.classes_)
        counts, changed = self._seen.counts[:n_items], self._pairs.targets
        if name == "contexts":
            counts = self._seen.counts[n_items : n_items + len(self._fitted.contexts_)]
            changed = self._pairs.contexts[self._pairs.contexts >= 0]
        tally = self._fitted.tallies[name] = Tally(counts, masses, self._earlier_tallies.get(name))
        tally.changed = changed
        return tally

    def _pool(self) -> _Pool:
        """Return the items that the steps may touch."""
        model, n_items = self._model, len(self._fitted.classes_)
        rows_per_draw = min(self._batch_size, PANEL) if model.shared_negatives else 1
        n_draws = max(int(model.n_negatives) * -(-len(self._weights) // rows_per_draw), _LEAST_POOL)
        if n_draws >= n_items or model.method == "softmax" or not isinstance(model.noise, str):
            return _Pool(np.arange(n_items), np.zeros(n_items), negatives=None)
        offset = _power_of_two(smoothing(self._mean_weight))
        masses = Masses(offset, 2 * _power_of_two(self._total_weight), noise.unigram_power(model))
        tally = self._tally("noise", masses)
        pool = factorise(np.append(tally.draw(n_draws, self._rng), self._pairs.targets))
        drawn = np.bincount(pool.codes[:n_draws], minlength=len(pool.distinct))
        log_q = np.log(masses.of(self._seen.counts[pool.distinct])) - math.log(tally.total)
        log_multiples = np.log(np.maximum(drawn, 1) / n_draws) - log_q
        log_multiples[pool.codes[n_draws:]] = 0  # The examples' items are there for certain.
        negatives = noise.negatives(model, AliasSampler(drawn), log_q)
        return _Pool(pool.distinct, log_multiples, negatives)

    def _earlier_rows(self) -> Sample:
        """Return a sample of the rows before this pass, with their columns taken as independent."""
        fitted, entries = self._fitted, np.empty(0, np.int64)
        if len(fitted.contexts_):
            tally = self._tally("contexts", Masses())
            n_filled = min(tally.total / self._earlier_weight, fitted.n_features_in_)
            entries = tally.draw(max(round(SAMPLE_SIZE * n_filled), 1), self._rng)
        rows = as_rows(entries, fitted.context_groups_, fitted.groups_, self._rng)
        weights = np.full(SAMPLE_SIZE, self._earlier_weight / SAMPLE_SIZE)
        return Sample(queries_of(fitted.parameters(), rows), weights)

    def _calibrate(
        self, start: Embeddings, end: Embeddings, pool: _Pool, pairs: Pairs, engine: Threads
    ) -> float:
        """Lower the items that a pass has made too likely. Return the greatest fall, as a log."""
        chosen, weights = factorise(pairs.targets), self._weights
        calibration = Calibration(chosen.distinct, pool.log_multiples, engine)
        earlier = self._earlier_rows()
        counts = self._seen.counts[pool.items[chosen.distinct]]
        # A known item keeps what it had, so that the sample's own error cancels. More than that
        # error would be a drift, which adds up over many calls.
        had = np.exp(calibration.log_expected(start, earlier, calibration.offsets(start, earlier)))
        allowed = np.clip(had, counts, _SLACK * counts) + np.bincount(chosen.codes, weights)
        own = self._rng.permutation(len(weights))[:SAMPLE_SIZE]
        every = Sample(
            np.concatenate([earlier.queries, queries_of(for_kernels(end), pairs.contexts[own])]),
            np.append(earlier.weights, weights[own] * (weights.sum() / weights[own].sum())),
        )
        # An item that only new contexts chose needs its embedding to tell them from the others.
        ids = self._pairs.contexts
        is_known = ((ids >= 0) & (self._seen.counts[len(self._fitted.classes_) + ids] > 0)).any(
            axis=1
        )
        return calibration.lower(end, every, allowed, np.bincount(chosen.codes, is_known) > 0)

    def _pass(
        self, start: Embeddings, squares: Array, problem: _Problem, engine: Threads
    ) -> tuple[Embeddings, Array, float]:
        """Return the small table's parameters and squares after a pass, and its mean loss."""
        model, unit = self._model, self._mean_weight
        steps = AdagradSteps(start, problem.pairs, problem.negatives, self._batch_size, engine)
        if not math.isfinite(steps.largest()):
            self._fitted.check()
        steps.resume(squares)
        steps.penalise(self._l2 / unit, problem.counts / unit, self._n_rows)
        order = self._rng.permutation(len(self._weights))
        shares = (self._weights / unit).astype(np.float32)
        loss = steps.epoch(order, shares, model.learning_rate, new_key(self._rng))
        check_finite(float(np.maximum(loss, steps.largest())), 1, model.learning_rate)
        return steps.parameters(), steps.squares, loss

    def run(self, engine: Threads) -> dict[str, Change]:
        """Take the pass, record it on the fitted model, and return the changes to its tables."""
        model, fitted, seen, weights = self._model, self._fitted, self._seen, self._weights
        items, _, negatives = pool = self._pool()
        cells = factorise(self._pairs.contexts)
        has_padding = int(cells.distinct[0] < 0)
        contexts = cells.distinct[has_padding:]
        targets = self._pairs.targets
        if len(items) < len(fitted.classes_):
            targets = items.searchsorted(targets).astype(np.int32)
        own_pairs = Pairs(cells.codes.astype(np.int32, order="C") - has_padding, targets)
        pairs = training.after_items(own_pairs, len(items))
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
        problem = _Problem(pairs, negatives, counts)
        end, squares, loss = self._pass(start, seen.squares[rows], problem, engine)
        if seen.n_rows:
            fall = self._calibrate(start, end, pool, own_pairs, engine)
            is_new = seen.counts[rows] == 0
            is_new[: len(items)] = is_new[-len(columns) :] = False
            if fall > TOLERANCE and is_new.any():
                # New contexts were fitted to items that were too likely, so they go again alone.
                frozen = np.where(is_new[:, None], seen.squares[rows], _FROZEN)
                again, _, _ = self._pass(end, frozen, problem, engine)
                end = end._replace(contexts=again.contexts)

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
            "squares": Change(rows, squares),
        }
