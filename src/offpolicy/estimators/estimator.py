"""What an estimator is: a record, from which passes, options, help and messages follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from offpolicy.intervals.bootstrap import Bootstrap, Replicates, Unseen
from offpolicy.models.fitted.model import FittedModel
from offpolicy.models.tabular.model import TabularModel
from offpolicy.sums.accumulator import Accumulator, Totals
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.returns import RETURNS
from offpolicy.sums.steps import REWARDS
from offpolicy.support.arrays import Floats

RIGHT_PROBABILITIES = (
    "The logged probabilities are right, and the behavior tries whatever the target does."
)
PER_DECISION = f"{RIGHT_PROBABILITIES} No action affects an earlier reward."
MARKOV_STATES = "The state holds all that matters for what comes next (it is Markov)."


@dataclass(frozen=True)
class ResampledSums:
    """All that an estimator may use."""

    totals: Totals
    models: Mapping[str, TabularModel]
    gamma: float
    bootstrap: Bootstrap
    fitted: FittedModel | None = None
    """That of the features."""

    @staticmethod
    def of(
        totals: Totals,
        models: Mapping[str, TabularModel],
        gamma: float,
        level: float,
        seed: int,
        fitted: FittedModel | None = None,
    ) -> "ResampledSums":
        moments = totals[RETURNS].moments if RETURNS in totals else None
        return ResampledSums(
            totals, models, gamma, Bootstrap(totals[EPISODES], level, seed, moments), fitted
        )

    @property
    def stage_weights(self) -> Floats:
        """[replicate, stage]: the denominators of weighted per-decision estimators."""
        return self._by_stage[0]

    @property
    def unseen_per_decision(self) -> Unseen:
        return self._by_stage[1]

    @cached_property
    def _by_stage(self) -> tuple[Floats, Unseen]:
        return self.bootstrap.by_stage(self.totals[REWARDS])


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    """The key of its results."""
    title: str
    other_names: tuple[str, ...] = ()
    """What else the field calls it, in lower case."""
    assumption: str = RIGHT_PROBABILITIES


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimator(Description):
    """Equal by their descriptions, since functions need not be after a trip to another process."""

    estimate: Callable[[ResampledSums], Replicates]
    sums: tuple[Accumulator[Any], ...] = ()
    """What it needs summed. Every pass has EPISODES and REWARDS."""
    model: type[TabularModel] | None = None
    """What it needs fitted first."""
    uses_features: bool = False
    """It is the value of the model that is fitted to them."""
    uses_q: bool = False
    """It needs Q: the user's, one fitted to features, or else the tabular model's."""
    uses_item_groups: bool = False
    """Its weights are over what items have in common."""
    weighs_whole_episodes: bool = False
    """Every ratio of an episode bears on every reward, so late ones count against its verdict."""

    @property
    def is_direct(self) -> bool:
        """Whether it is a model's value, rather than a weighted sum of what was logged."""
        return self.model is not None or self.uses_features
