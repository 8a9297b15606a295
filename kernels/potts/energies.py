"""The energies of a few rows, from the couplings that they use. `conditionals` reads them all."""

import numpy as np

from ..jit import kernel
from ..layout import Array
from .conditionals import ABSENT, Pair


@kernel
def _energies(parameters: Pair, starts: Array, codes: Array, features: Array, out: Array) -> None:
    couplings, fields = parameters
    for row in range(len(codes)):
        count, log_p = 0, 0.0
        for site in range(codes.shape[1]):
            if codes[row, site] != ABSENT:
                feature = starts[site] + codes[row, site]
                own = np.float64(fields[feature])
                for earlier in features[:count]:
                    own += couplings[feature, earlier]
                features[count] = feature
                count, log_p = count + 1, log_p + own
        out[row] = -log_p


def row_energies(parameters: Pair, starts: Array, codes: Array) -> Array:
    """Return the energy of each row of uint16 codes. A site that is `ABSENT` adds nothing."""
    out = np.empty(len(codes))
    _energies(parameters, starts, codes, np.empty(codes.shape[1], np.uint32), out)
    return out
