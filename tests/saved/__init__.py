"""Files that earlier releases saved, and what each model gave then. Never change or remove one.

When the format gets a new version, ``python -m tests.saved`` adds its folder.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from zfree_fast import AliasSampler

FOLDER = Path(__file__).parent


def statistics(X):
    return np.hstack([X, X**2])


def attributes(model):
    """Return the public attributes that a fitted model holds."""
    names = (name for name in vars(model._fitted or model) if name[0] != "_" and name[-1] == "_")
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def plain(value):
    """Return a value as JSON that shows its types, whatever the versions of NumPy and pandas."""
    if hasattr(value, "get_params"):
        named = value.get_params(deep=False) | attributes(value)
        return {type(value).__name__: {name: plain(each) for name, each in named.items()}}
    if isinstance(value, np.random.RandomState):
        state = value.get_state()
        return {"RandomState": [int(state[1].sum(dtype=np.int64)), *state[2:]]}
    if isinstance(value, AliasSampler):
        return {"AliasSampler": np.exp(value.log_q).round(12).tolist()}
    if isinstance(value, pd.DataFrame | pd.Series):
        return {"labelled": plain([value.to_numpy(), *map(list, value.axes)])}
    if sparse.issparse(value):
        return {"sparse": plain(value.toarray())}
    if isinstance(value, np.ndarray | np.generic):
        return {value.dtype.name: plain(value.tolist())}
    if isinstance(value, list | tuple):
        items = list(map(plain, value))
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, str | int | float | None):
        return value
    return "code" if callable(value) else {type(value).__name__: str(value)}
