"""plmc's couplings and model files, and CCMpred's matrix."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.arguments import one_of
from ..inputs.sequences import GAP, gap_of
from ..kernels.device import CPU
from ..kernels.layout import Array
from ..saving.files import FilePath, replacing
from .alignments import Alignment
from .contacts import less_average_product
from .estimator import Potts
from .fitted import FittedPotts

_REAL, _WHOLE, _BYTE = "<f4", "<i4", "u1"
_HEADER_BYTES = 40


class Settings(NamedTuple):
    """The flags that a model file records."""

    max_iter: int  # or 0
    theta: float  # one less the identity, or negative for no reweighting
    lambda_h: float
    lambda_e: float
    scale: float = 1.0  # plmc's counts of neighbours are 1 / (weight * scale).


def _fit_of(model: Any) -> tuple[FittedPotts, Array, Array]:
    """Return a Potts estimator's fitted model, with its checked couplings and fields."""
    if not isinstance(model, Potts):
        raise TypeError(f"model must be a fitted Potts, not {type(model).__name__}.")
    fitted, distribution = model._current(CPU)
    couplings, fields = distribution.terms
    return fitted, couplings, fields


def write_couplings(model: Potts, path: FilePath, format: str = "plmc") -> None:
    """Write a score for each pair of columns, as plmc or CCMpred does.

    Parameters
    ----------
    model : Potts
        A fitted model.
    path : str or path-like
        The file, which is replaced in one step.
    format : {"plmc", "ccmpred"}, default="plmc"
        plmc's has a line for each pair, with the focus's numbers and residues, and plmc's score:
        the norm of the couplings as they are, less the average product. CCMpred's is the matrix of
        ``contact_scores()``, shifted so that its least entry off the diagonal is 0.
    """
    one_of("plmc", "ccmpred").check("format", format)
    fitted, couplings, _ = _fit_of(model)
    if format == "ccmpred":
        scores = model.contact_scores()
        apart = ~np.eye(len(scores), dtype=bool)
        scores[apart] -= scores[apart].min(initial=np.inf)
        lines: Iterable[str] = ("".join(f"{x:.8e}\t" for x in row) for row in scores.tolist())
    else:
        scores = less_average_product(np.sqrt(np.einsum("ijab,ijab->ij", couplings, couplings)))
        residues = zip(fitted.positions_.tolist(), fitted.focus_ or GAP * len(scores), strict=True)
        sites = [f"{number} {letter}" for number, letter in residues]
        pairs = np.triu_indices(len(scores), 1)
        lines = (f"{sites[i]} {sites[j]} 0 {scores[i, j]:f}" for i, j in zip(*pairs, strict=True))
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def write_plmc(
    model: Potts,
    alignment: Alignment | list[str],
    path: FilePath,
    *,
    sample_weight: ArrayLike | None = None,
) -> None:
    """Write plmc's binary model file, which EVcouplings and EVmutation read.

    Parameters
    ----------
    model : Potts
        A model of sequences.
    alignment : Alignment or list of str
        What it was fitted to. The file holds these sequences' frequencies, and one over each one's
        weight as its count of neighbours, with 0 for any that a filter has dropped.
    path : str or path-like
        The file, which is replaced in one step.
    sample_weight : array-like of shape (n_sequences,), optional
        As it was in the fit.
    """
    fitted = _fit_of(model)[0]
    identity = model._identity(fitted)
    l2 = model.l2 or 0 if fitted.l2_ is None else fitted.l2_
    theta = -1 if identity is None else 1 - identity
    settings = Settings(model.max_iter, theta, model.l2_fields / 2, l2 / 2)
    write_model(model, alignment, path, sample_weight, settings)


def write_model(
    model: Potts, alignment: Any, path: FilePath, sample_weight: Any, settings: Settings
) -> None:
    """Do `write_plmc` with a header's settings."""
    fitted, couplings, fields = _fit_of(model)
    if fitted.alphabet_ is None or not fitted.alphabet_.isascii():
        raise ValueError("plmc's file is for sequences of ASCII letters, and this model is not.")
    found = model._frequencies(fitted, alignment, sample_weight)
    (n_sites, n_states), n_kept = fields.shape, len(found.weights)
    neighbours: Array = 1 / np.where(found.weights > 0, found.weights * settings.scale, np.inf)
    if isinstance(alignment, Alignment) and (np.diff(alignment.places) > 0).all():
        neighbours = np.bincount(alignment.places, neighbours, alignment.n_read)
    counts = n_sites, n_states, n_kept, len(neighbours) - n_kept, min(settings.max_iter, 2**31 - 1)
    focus = fitted.focus_ or (gap_of(fitted.alphabet_) or GAP) * n_sites
    with replacing(path) as file:
        file.write(np.array(counts, _WHOLE).data)
        file.write(np.array([*settings[1:4], 0, found.weights.sum()], _REAL).data)
        file.write(fitted.alphabet_.encode())
        file.write(neighbours.astype(_REAL).data)
        file.write(focus.encode())
        file.write(fitted.positions_.astype(_WHOLE).data)
        later = (couplings[site, site + 1 :] for site in range(n_sites))
        for blocks in (found.sites, fields), found.pairs, later:
            file.writelines(each.astype(_REAL, order="C").tobytes() for each in blocks)


def _parts(data: bytes, layout: Iterable[tuple[Any, int]]) -> Iterator[Array]:
    start = _HEADER_BYTES
    for dtype, count in layout:
        yield (part := np.frombuffer(data, dtype, count, start))
        start += part.nbytes


def read_plmc(path: FilePath) -> Potts:
    """Read plmc's binary model file, with its numbering and its focus.

    A model that was fitted with ``-g`` has no gap in its ``alphabet_``, and ``gaps="ignore"``.
    """
    data = Path(path).read_bytes()
    head = data[:_HEADER_BYTES].ljust(_HEADER_BYTES, b"\0")
    n_sites, q, n_kept, n_dropped, _ = counts = np.frombuffer(head, _WHOLE, 5).tolist()
    theta, lambda_h, lambda_e = (float(f"{x:.7g}") for x in np.frombuffer(head, _REAL, 3, 20))
    by_pair = n_sites * (n_sites - 1) // 2 * q * q
    layout = [(_BYTE, q), (_REAL, n_kept + n_dropped), (_BYTE, n_sites), (_WHOLE, n_sites)]
    layout += [(_REAL, count) for count in (n_sites * q, n_sites * q, by_pair, by_pair)]
    size = _HEADER_BYTES + sum(np.dtype(dtype).itemsize * count for dtype, count in layout)
    try:
        if min(counts) < 0 or not (n_sites and q) or size != len(data):
            raise ValueError(
                "It is cut off, or is not plmc's model: its header does not describe its "
                f"{len(data):,} bytes."
            )
        letters, _, focus, positions, _, fields, _, pairs = _parts(data, layout)
        alphabet = letters.tobytes().decode("ascii")
        couplings = np.zeros((n_sites, n_sites, q, q), np.float32)
        first, second = np.triu_indices(n_sites, 1)
        couplings[first, second] = pairs.reshape(-1, q, q)
        couplings[second, first] = pairs.reshape(-1, q, q).transpose(0, 2, 1)
        model = Potts.from_parameters(
            couplings,
            fields.reshape(n_sites, q),
            alphabet=alphabet,
            gaps="state" if gap_of(alphabet) else "ignore",
            l2=2 * lambda_e,
            l2_fields=2 * lambda_h,
            reweight=round(1 - theta, 7) if 0 <= theta < 1 else None,
        )
        residues = focus.tobytes().decode("ascii")
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    has_focus = set(residues) - {GAP, "."}
    model.positions_, model.focus_ = positions.astype(np.int64), residues if has_focus else None
    return model
