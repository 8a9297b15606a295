"""A Potts model's likelihood, which needs only the data's marginals, single and pairwise."""

from collections.abc import Iterator

import numpy as np

from ..kernels.layout import Array
from ..mcmc.gaps import Gaps, Summary
from ..mcmc.likelihood import Likelihood
from ..mcmc.settings import Settings
from ..mcmc.tempering import Replicas
from ..mcmc.trainer import Batches, Learner, Trainer
from ..mcmc.weighted_sample import WeightedSample
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .family import PottsFamily
from .model import PottsModel
from .pair_marginals import connected, pair_marginals, pair_sums
from .steps import PairSteps


class PottsLikelihood(Likelihood):
    """The likelihood near a ``base`` model. A point is a change to it, and so starts at zero.

    ``joint`` is the data's `pair_marginals`, and ``penalties`` are those of the couplings and of
    the fields, for each unit of weight.
    """

    family: PottsFamily

    def __init__(
        self,
        base: PottsModel,
        joint: Array,
        data: Summary,
        penalties: tuple[float, float],
        engine: Threads,
    ) -> None:
        family = PottsFamily(base.sites, data.marginals, 1, (1, 1), np.float32, engine.run)
        scales = engine.device.put(family.field_scales)
        super().__init__(family, data, engine, ridges=penalties, bias_scales=scales)
        self.data, self._base, self._joint = data, base, joint

    def origin(self) -> Array:
        """Return the point of the base."""
        return np.zeros_like(self.family.start())

    def chain_model(self, point: Array) -> PottsModel:
        """Return the base, changed by a point."""
        if not point.any():
            return self._base
        change = self.family.model(point, np.float32)
        for own, base in zip(change.pair, self._base.pair, strict=True):
            own += base
        return change

    def slope(self, point: Array) -> Array:
        """Return the gradient of the data's mean energy and of the penalty."""
        model, (l2, l2_fields) = self.chain_model(point), self.ridges
        by_field = l2_fields * model.fields[: len(self._joint)] - self._joint.diagonal()
        return self._pulled_back(l2 * model.couplings - self._joint, by_field)

    def pull(self, point: Array) -> Array:
        """Return how far the fields' penalty keeps each marginal from the data's."""
        fields = self.engine.device.get(self._base.fields)[: len(self.data.marginals)]
        return np.append(self.ridges[1] * abs(fields), 0)

    def contrast(self, model: PottsModel, draws: Rows) -> tuple[float, Array]:  # type: ignore[override]
        """Return the gradient of minus some draws' mean energy."""
        joint = pair_marginals(model.sites, draws, self.engine)
        return 0.0, self._pulled_back(joint, joint.diagonal())

    def misses_pairs(self, point: Array, sample: WeightedSample) -> bool:
        """Return whether a pair's marginal misses the data's by more than the penalty's pull."""
        sites, get = self._base.sites, self.engine.device.get
        count, owners = sites.n_features, sites.owners
        matrices = self._joint, pair_marginals(sites, sample.rows, self.engine), self._base.pair[0]
        for index in slices(count, 256):
            apart = owners[index, None] < owners
            data, own, couplings = (get(each[index, :count])[apart] for each in matrices)
            gaps = Gaps.of_rates(data, own)
            slack = gaps.slack(self.data.weight) + self.ridges[0] * abs(couplings)
            if gaps.beyond(sample.size, slack, out_of=count**2 // 2).any():
                return True
        return False

    def _pulled_back(self, by_pair: Array, by_field: Array) -> Array:
        """Return a gradient in the family's coordinates. Its matrix holds each pair twice."""
        matrix = by_pair if by_pair.flags.c_contiguous else by_pair.copy()
        return self.family.pull_back((matrix, 2 * by_field)) / 2


class PottsLearner(Learner):
    """`PairSteps` on the data's moments, with chains that keep starting again from some ``rows``.

    A small subfamily that the chains had all left would otherwise deepen unseen, until it held
    nearly all of the model's weight.
    """

    def __init__(
        self,
        rule: PairSteps,
        joint: Array,
        data: Summary,
        replicas: Replicas,
        n_sweeps: int,
    ) -> None:
        super().__init__(replicas)
        self._rule, self._joint, self._data, self._n_sweeps = rule, joint, data, n_sweeps
        sites = rule.model().sites
        self._sums = sites.new_matrix(np.float32)
        self._to_explain = 2 * sum(float((x**2).sum()) for x in connected(sites, joint)) + 1e-6
        self.unexplained: list[float] = []  # Each step missed this share of the correlations.
        replicas.aim(data.marginals)

    def watch(self, batches: Batches, rng: np.random.Generator) -> None:
        """See whether chains from the data's clusters mix. Drop temperatures that are no help."""
        self.replicas.watch(self.model(), self._data.centres, rng)
        if self.replicas.swaps < Settings.rare_swaps:
            self.replicas.resize(self.replicas.wanted.mixing)

    def learn(self, batches: Batches, share: float) -> None:
        """Take a step, and give its result a share in the running mean."""
        model, replicas, rng = self.model(), self.replicas, np.random.default_rng(batches.key)
        (count, n_temperatures), device, rows = replicas.sizes, model.device, self._data.rows
        renewed = np.flatnonzero(rng.random(count) < self._n_sweeps / Settings.chain_lifetime)
        if rows is not None and n_temperatures == 1 and len(renewed):
            starts = rng.choice(rows, len(renewed)).astype(np.float32)
            replicas.states[device.put(renewed), 0, : model.width] = device.put(starts)
        chains = replicas.advance(model, self._n_sweeps, rng)[:, : model.width]
        weights = device.xp.full(count, 1 / count)
        pair_sums(model.sites, chains, weights, replicas.engine, self._sums, less=self._joint)
        squares = self._rule.step(self._sums, batches.rates[0], share)
        self.unexplained.append(squares / self._to_explain)

    def largest(self) -> float:
        """Return the greatest magnitude among the fields."""
        return self._rule.largest()

    def model(self) -> PottsModel:
        """Return the latest model, which the next step overwrites."""
        return self._rule.model()

    def schedule(
        self, trainer: "Trainer[PottsLearner]", rate: float, n_epochs: int | None, n_rows: float
    ) -> Iterator[Array]:
        """Yield each epoch's learning rates, which hold and then fall to zero.

        They hold for half of ``n_epochs``, or else while the fit improves. They then fall for long
        enough that the Monte Carlo error is less than the sampling error of so many rows.
        """
        size, gaps, (least, most) = Settings.potts_epoch_steps, [], Settings.potts_falling_epochs
        for _ in range(most // 4 if n_epochs is None else n_epochs // 2):
            yield np.full(size, rate)
            gaps.append(np.mean(self.unexplained[-size:]))
            if n_epochs is None and len(gaps) > 2 and gaps[-3] - gaps[-1] < Settings.least_gain:
                break
        needed = max(len(gaps), Settings.draws_per_row * n_rows / size / self.replicas.sizes.chains)
        count = int(np.clip(needed, least, most)) if n_epochs is None else n_epochs - len(gaps)
        trainer.averages_from = trainer.done + count * size / 5
        yield from rate * np.linspace(1, 0, count * size, endpoint=False).reshape(count, size)
