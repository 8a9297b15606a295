"""A reader of plmc's model file that shares no code with the package."""

import struct

import numpy as np


def parts(path):
    """Return a model file's parts, by the format's description alone."""
    with path.open("rb") as file:

        def take(code, count):
            return struct.unpack(f"<{count}{code}", file.read(struct.calcsize(f"<{count}{code}")))

        sites, q, kept, dropped, _ = counts = take("i", 5)
        found = {"counts": counts, "reals": take("f", 5), "alphabet": take("s", q)}
        found |= {"neighbours": take("f", kept + dropped), "focus": take("s", sites)}
        found["positions"] = take("i", sites)
        for name in "rates", "fields":
            found[name] = np.reshape(take("f", sites * q), (-1, q))
        for name in "pair_marginals", "couplings":
            found[name] = np.reshape(take("f", sites * (sites - 1) // 2 * q * q), (-1, q, q))
        assert not file.read()
    return found
