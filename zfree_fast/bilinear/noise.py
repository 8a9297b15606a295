"""The distribution of the negatives: over every item, or over a sample of them."""

from typing import Any

import numpy as np

from ..base.estimator import Estimator
from ..inputs.frames import row_labels
from ..inputs.labels import by_label, own_labels
from ..kernels.layout import Array
from ..kernels.nce.bilinear import ALL, OWN, SHARED
from ..kernels.nce.links import NceOptions
from ..objectives.alias_sampler import AliasSampler
from .adagrad import Negatives
from .fitted import FittedBilinear
from .ids import Ids, read_items
from .online import smoothing


def is_distribution(noise: Any) -> bool:
    """Return whether the ``noise`` argument has a weight for each item."""
    return isinstance(noise, AliasSampler) or np.ndim(noise) == 1


def read_classes(given: Any, noise: Any) -> Ids:
    """Read a list of items, whose order any weights in ``noise`` follow."""
    classes = read_items(given, "classes")
    if len(classes.distinct) < len(classes.codes) and is_distribution(noise):
        raise ValueError("classes repeats an item, so noise cannot follow its order.")
    return classes


def unigram_power(model: Estimator[FittedBilinear]) -> float:
    """Return the power of the counts in a noise that is given by name."""
    return float(model.noise_power * (model.noise == "unigram"))


def _sampler(
    model: Estimator[FittedBilinear], fitted: FittedBilinear, marginals: Array
) -> AliasSampler:
    noise = model.noise
    if isinstance(noise, str):
        return AliasSampler.unigram(marginals, unigram_power(model))
    if own_labels(row_labels(noise)):  # It may be y.value_counts().
        return AliasSampler(by_label(noise, fitted.classes_.tolist(), "noise", "the items"))
    given = noise if isinstance(noise, AliasSampler) else AliasSampler(noise)
    if len(given) != len(marginals):
        raise ValueError(
            f"noise has {len(given)} weights, but there are {len(marginals)} items. Give one "
            "for each, and list the items in classes= if y may lack some."
        )
    if model.classes is None:
        return given
    order = fitted.targets(read_classes(model.classes, noise)).argsort()
    return AliasSampler(np.exp(given.log_q)[order])


def negatives(model: Estimator[FittedBilinear], sampler: AliasSampler, log_q: Array) -> Negatives:
    """Return negatives that a sampler draws, whose scores are corrected by ``log_q``."""
    options = NceOptions(model.method == "ranking_nce", False, int(model.n_negatives))
    return Negatives(options, SHARED if model.shared_negatives else OWN, sampler._table, log_q)


def from_every_item(
    model: Estimator[FittedBilinear], fitted: FittedBilinear, counts: Array, n_rows: int
) -> Negatives:
    """Return the negatives for items that so many rows have given these counts."""
    if model.method == "softmax":  # This is ranking against every other item, with no correction.
        options = NceOptions(ranking=True, mask_hits=True, n_negatives=len(counts))
        return Negatives(options, ALL, np.empty(0, np.int64), np.zeros(len(counts)))
    sampler = _sampler(model, fitted, counts + smoothing(counts.sum() / n_rows))
    if len(barred := fitted.classes_[(counts > 0) & (sampler.log_q == -np.inf)].tolist()):
        raise ValueError(
            f"noise gives q = 0 to the item {barred[0]!r}, which occurs in y. Give every item "
            "that occurs a positive weight."
        )
    return negatives(model, sampler, sampler.log_q)
