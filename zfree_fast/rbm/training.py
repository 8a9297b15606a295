"""`fit` and `partial_fit`, for an estimator of an RBM with either visible layer.

The estimator supplies ``_training_rows``, and its `FittedRBM` says what the visible layer is.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..base.arguments import FLAG, NON_NEGATIVE, POSITIVE, whole
from ..inputs.observed import Observed
from ..inputs.parameters import precision
from ..inputs.tables import Table, read_table
from ..inputs.weights import read_counts, read_weights, refuse_shares
from ..mcmc.missing.stochastic_em import filled
from ..methods.job import Job
from ..methods.solve import solve
from ..methods.table import METHODS
from ..runtime.blas import limited_blas
from ..runtime.rows import Rows
from ..runtime.shards import is_dask, refuse_dask
from ..runtime.threads import Threads
from .fit import RBMFit, l2_for, rbm_imputation_model, require_rbm_room
from .fitted import FittedRBM, Trainer

RBM_RULES = {
    "center": FLAG,
    "l2": NON_NEGATIVE.or_else(None),
    "learning_rate": POSITIVE,
    "n_iter": whole(0),
}


def fit_rbm(model: Any, X: Any, sample_weight: ArrayLike | None) -> None:
    """Give an estimator a new fit."""
    with model._fitting() as (fitted, engine):
        job, n_hidden = model._job(fitted, engine), int(model.n_components)
        observed = model._observed(fitted, X)
        table = observed.table
        weights = read_counts(sample_weight, table.values.shape[0], X, l2_for(model.l2, job))
        rows = model._training_rows(fitted, X, observed, weights)
        visible = fitted.visible(n_hidden)
        require_rbm_room(visible.states(rows).n_features, n_hidden, job)
        chains = np.zeros((job.batch_size, n_hidden), precision(rows.table))
        imputation_model = partial(rbm_imputation_model, table, visible, n_hidden, job)
        rows = filled(observed.counted(rows), imputation_model, engine, job.stream)
        rbm = RBMFit(n_hidden, bool(model.center), model.l2, chains.dtype, chains, visible)
        fit = solve(rbm.problem(table, rows, job), job)
        _keep(fitted, rbm, job)
        fitted.record(fit)


def continued_rbm(model: Any, X: Any, sample_weight: ArrayLike | None) -> FittedRBM:
    """Return an estimator's fitted model after one more pass, for it to take."""
    refuse_dask(X, "partial_fit")
    earlier, arguments = model._fitted or model._fitted_type(), type(model)._get_arguments(model)
    fitted, kept = earlier.continued(), earlier.take_trainer(arguments)
    _, job, rbm = trainer = kept or _new_trainer(model, fitted, arguments)
    with job.engine, nullcontext() if kept else limited_blas(job.engine.n_wanted):
        table, rows = _add_rows(model, fitted, trainer, X, sample_weight)
        fit = rbm.pass_over(table, rows, job, needs_loss=not earlier.has_losses)
    _keep(fitted, rbm, job)
    fitted.record_call(fit, earlier)
    # The next call checks its arguments again if it could be on another card, or warn.
    given = vars(model)
    if not job.device.is_gpu and given.get("noise") is None and given.get("blocks") is None:
        fitted.trainer = trainer
    return fitted


def streamed(X: Any, method: str) -> Any:
    """Return a table whose Dask blocks are not kept, if the method has only mini-batches."""
    return read_table(X, may_keep="lbfgs" in METHODS[method].solvers) if is_dask(X) else X


def check_size(n_components: int, n_hidden: int) -> None:
    """Raise unless some parameters have as many hidden units as the argument asks for."""
    if n_hidden != n_components:
        raise ValueError(
            f"n_components is {n_components}, but the parameters have {n_hidden} hidden units. "
            "Set it to match, or call fit to start again."
        )


def _new_trainer(model: Any, fitted: FittedRBM, arguments: tuple[Any, ...]) -> Trainer:
    """Return the training state of a stream, after checking the arguments and parameters."""
    model._check_arguments()
    n_hidden = int(model.n_components)
    job = model._job(fitted, Threads(model.n_threads, model._device()))
    chains = np.empty((0, n_hidden)) if fitted.h_samples_ is None else fitted.h_samples_
    rbm = RBMFit(n_hidden, bool(model.center), model.l2, np.float64, np.asarray(chains))
    if fitted.components_ is not None:
        fitted.require_whole()
        if not job.is_tempered:  # Other methods start from the attributes, which must be final.
            with job.engine:
                fitted.finish(job.engine)
        layers = fitted.layers()
        check_size(n_hidden, len(layers[2]))
        rbm.restore(layers, fitted.seen, fitted.centres, fitted.progress)
        rbm.visible, rbm.n_uncorrected = fitted.visible(n_hidden), fitted.n_uncorrected
    stream = fitted.shared_generator(model.random_state)  # It does not keep the model alive.
    job = replace(job, stream=lambda: stream, repeatable_stream=np.random.default_rng)
    return Trainer(arguments, job, rbm)


def _add_rows(
    model: Any, fitted: FittedRBM, trainer: Trainer, X: Any, sample_weight: ArrayLike | None
) -> tuple[Table, Rows]:
    """Read a stream's next rows, and count them. The first rows also start the parameters."""
    (_, job, rbm), is_first = trainer, fitted.components_ is None
    if is_first:
        table = model._training_table(fitted, X)
    else:
        table = model._table(fitted, X, width=len(fitted.intercept_visible_))
    counts = read_weights(sample_weight, table.values.shape[0], X)
    rows = model._training_rows(fitted, X, Observed(table, None), counts)
    if is_first:
        refuse_shares(counts, l2_for(model.l2, job))
        rbm.visible = fitted.visible(rbm.n_hidden)
        require_rbm_room(rbm.visible.states(rows).n_features, rbm.n_hidden, job)
        rbm.begin(rows, rows.n_counted, job)
    else:
        rbm.add(rows, job)
    return table, rows


def _keep(fitted: FittedRBM, rbm: RBMFit, job: Job) -> None:
    """Record where training ended."""
    fitted.set_layers(rbm.layers)
    fitted.h_samples_, fitted.progress = rbm.chains, rbm.progress
    fitted.seen, fitted.centres, fitted.n_uncorrected = rbm.seen, rbm.centres, rbm.n_uncorrected
    if not job.matches_moments:
        fitted.mark_unchecked()
