"""Matrix products, by cuBLAS."""

from ...layout import Array, padded
from ..arrays import xp


def affine(left: Array, first: int, right: Array, bias: Array, out: Array) -> None:
    """Do ``out = left[:len(out), first:first + len(right)] @ right + bias``."""
    xp.add(left[: len(out), first : first + len(right)] @ right, bias, out=out)


def add_transposed_product(left: Array, first: int, right: Array, out: Array) -> None:
    """Do ``out += left[:, first:first + len(out)].T @ right``."""
    out += left[:, first : first + len(out)].T @ right


def add_row_dots(matrix: Array, vector: Array, out: Array) -> None:
    """Do ``out += matrix @ vector``, for an ``out`` of float64."""
    out += matrix @ vector


def scale_rows(matrix: Array, factors: Array, out: Array, sums: Array) -> None:
    """Write ``factors[:, None] * matrix`` to ``out``, which may be it, and the column sums too."""
    xp.multiply(matrix, factors[:, None], out=out)
    sums[:] = out.sum(axis=0)


def transposed(source: Array) -> Array:
    """Return the transpose of a padded matrix, padded with zeros."""
    out = xp.zeros((source.shape[1], padded(len(source))), source.dtype)
    out[:, : len(source)] = source.T
    return out
