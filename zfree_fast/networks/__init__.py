"""Which columns of a network are central, how stable that is, and whether two groups differ.

The model is an `IsingLasso`, a `MixedLasso`, a `GaussianMRF` or an `Ising`. It shows a progress bar
if its ``verbose`` is set. `zfree_fast.plot` draws each result.
"""

from .statistics import centrality, compare, stability

__all__ = ["centrality", "compare", "stability"]
