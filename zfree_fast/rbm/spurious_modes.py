"""A search for the modes of an RBM that SML's chains miss, so that they can be worn down.

An RBM that learns several distant clusters also learns blends of them, as a Hopfield network does.
No chain crosses to those, even by tempering, so they grow unchecked and can take all of the mass.
So can a cluster that its last chain has left. Chains that are cooled quickly do fall into such
modes, but not in proportion to their mass, so each one's mode is weighed before it counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from ..energy.clusters import scores, some_rows
from ..kernels.device import CPU
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..mcmc.population import Population, starting_fields
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .model import RBM, pad_layers

SEARCH_CHAINS = 16  # Each search cools so many new chains, and keeps as many for the next.
_BETAS = np.linspace(0, 1, 13)[1:]
# With up to so many weights, one core ends a search sooner than it could launch its 300 kernels.
_MOST_HOST_WEIGHTS = 1 << 19
_PROBES = 64  # So many rows stand for the data.

# A state is far from the data if its squared distance from every row exceeds both of these: a
# multiple of an outlying row's from its nearest neighbour, and a share of the bits.
_FAR_FACTOR = 1.5
_FAR_SHARE = 1 / 16
# A far mode counts even if it is so many nats a bit lighter than the data's, since it may yet grow.
_MARGIN_PER_BIT = 1 / 8
# A near mode counts if it outweighs the chains' own by so many nats, which mixing would not allow.
_LEAD = 20
_LEAD_PER_UNIT = 1 / 4  # Each hidden unit adds to that, since a mode's mass is only bounded.


@dataclass
class ModeSearch:
    """Chains that look for modes far from some rows and their ``centres``, or far too heavy."""

    rows: Rows
    centres: Array
    marginals: Array
    engine: Threads
    kept: Array | None = None  # These chains' bits go on from search to search, on the host.
    _far: float | None = None

    def _measure_rows(self) -> float:
        """Sample the rows, and return the squared distance that counts as far from them."""
        some = some_rows(self.rows).astype(np.float32)
        self._known = CPU.pad(np.vstack([some, self.centres]), np.float32)
        self._norms = np.einsum("ni,ni->n", self._known, self._known)
        self._probes = some[:: -(-len(some) // _PROBES)]
        nearest = np.partition(self._distances(self._probes), 1, axis=0)[1]
        return max(_FAR_FACTOR * np.quantile(nearest, 0.9), _FAR_SHARE * self.rows.width)

    def search(self, model: RBM, chains: Array, rng: np.random.Generator) -> Array:
        """Return hidden states in modes that some hidden ``chains`` miss. Often there are none."""
        if self._far is None:  # Most of a stream's short calls make no search.
            self._far = self._measure_rows()
        if self.kept is None:
            self.kept = self._probes[:1] > 0.5
        engine = self.engine
        if model.device.is_gpu and model.weights.size <= _MOST_HOST_WEIGHTS:
            weights, visible, hidden_bias, chains = model.device.get_all(*model.layers, chains)
            layers = pad_layers(weights, visible, hidden_bias, model.dtype)
            model, engine = RBM(layers, model.n_hidden, CPU), Threads(1)
        device, bases = model.device, starting_fields(model, self.marginals[None])
        fresh = Population(model, bases, np.full(2, SEARCH_CHAINS // 2), engine, rng)
        fresh.run(_BETAS)
        older = model.gibbs(device.put(self.kept), new_key(rng), n_steps=1, first=0)
        states = np.concatenate([fresh.states, older])
        transposed = model.transposed()
        chain_means = transposed.hidden_means(chains[:, : model.n_hidden])
        hidden = [model.hidden_means(x) for x in (states, device.put(self._probes), chain_means)]
        masses, data_masses, chain_masses = (_log_masses(transposed, each) for each in hidden)
        on_host = device.get(states)
        is_far = self._distances(on_host).min(axis=0) > self._far
        lead = _LEAD + _LEAD_PER_UNIT * model.n_hidden
        far_bar = np.median(data_masses) - _MARGIN_PER_BIT * model.width
        near_bar = np.median(chain_masses) + lead
        leads = masses - np.where(is_far, far_bar, near_bar)
        ranking = np.argsort(np.where(is_far | (leads > 0), -leads, np.inf), kind="stable")
        best = ranking[:SEARCH_CHAINS]
        self.kept = on_host[best] > 0.5
        means = device.get(hidden[0])[best[leads[best] > 0]]
        return rng.random(means.shape) < means

    def _distances(self, states: Array) -> Array:
        """Return the squared distance from each known row to each of some states, on the host."""
        own = np.einsum("ni,ni->n", states, states)
        return scores(self._known, -2 * states, own) + self._norms[:, None]


def _log_masses(transposed: RBM, hidden: Array) -> Array:
    """Return a lower bound on the log of the mass of the mode around each row of hidden means."""
    means, energies = map(transposed.device.get, (hidden, transposed.energy(hidden)))
    return (entr(means) + entr(1 - means)).sum(axis=1) - energies
