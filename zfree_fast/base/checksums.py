"""Telling quickly whether a user has changed some parameters, even in place."""

from typing import Any

import numpy as np
from scipy import sparse

from ..inputs.masks import unmasked
from ..kernels.maths.hashing import BLOCK_WORDS, hash_blocks
from ..kernels.placement import holding

_BLOCK_BYTES = 4 * BLOCK_WORDS
_MOST_COPIED = 1 << 14  # Up to so many bytes, a copy is as quick as the kernel.


def checksum(values: Any) -> Any:
    """Return something small that differs between two arrays, unless they are the same."""
    if type(values) is not np.ndarray:
        if sparse.issparse(values):
            rows = values.tocsr()
            return rows.shape, checksum(rows.data), checksum(rows.indices), checksum(rows.indptr)
        values = np.asarray(holding(values).get(unmasked(values)))
    if values.dtype.hasobject:
        return values.tolist()
    if values.nbytes <= _MOST_COPIED:
        return values.dtype, values.shape, values.tobytes()
    is_transposed = values.flags.f_contiguous
    octets = (values.T if is_transposed else values).ravel().view(np.uint8)
    end = len(octets) - len(octets) % _BLOCK_BYTES
    words = (octets[:end] if values.flags.aligned else octets[:end].copy()).view(np.uint32)
    words.flags.writeable = False  # Numba would compile again for an array that is not.
    return values.dtype, values.shape, is_transposed, hash_blocks(words), octets[end:].tobytes()
