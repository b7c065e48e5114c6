"""Before the main pass of a log with an item role: the items, their model, and the weights."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from offpolicy.diagnostics.verdict import ESS
from offpolicy.engines.parts import Parts
from offpolicy.estimators.approximation import Approximation
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.evaluation.cases import Cases, Key
from offpolicy.evaluation.feature_pass import MOST_FITTED_ROWS
from offpolicy.evaluation.plan import Plan
from offpolicy.log.catalog import catalog_of
from offpolicy.log.rows import Rows
from offpolicy.models.items.descriptions import Described
from offpolicy.models.items.items import Items
from offpolicy.models.items.ridge import CrossFit, Design, cross_fit, dots
from offpolicy.models.items.stand_ins import GroupChances
from offpolicy.models.items.table import Examples
from offpolicy.models.items.weigher import LARGEST_WEIGHT, Weigher
from offpolicy.models.row_weights import refuse_counts
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Accumulator, accumulate
from offpolicy.sums.episode_sample import EpisodeSample, episode_sample
from offpolicy.sums.items import ITEM_SUMS, ItemFacts, Weights, item_sums
from offpolicy.support.errors import InputError, counted, listing
from offpolicy.support.threads import one_blas_thread

# In effective sample size. At less, the bias of adding is not worth the variance that it saves.
_STEADIER = 3


@dataclass(frozen=True)
class _OverGroups:
    """The ratios stay exact. The weights over groups are summed beside them."""

    weigher: Weigher

    @property
    def sums(self) -> tuple[Accumulator[Any], ...]:
        return (item_sums(self.weigher),)

    def applied(self, scored: ScoredLog) -> ScoredLog:
        return scored

    def review(self, sums: ResampledSums) -> None:
        return None


class _Shared(NamedTuple):
    """What follows from the behavior policy, whatever the target."""

    chances: GroupChances | None
    rewards: Mapping[str, CrossFit]


@dataclass
class ItemPass:
    """It keeps what the targets share."""

    parts: Parts
    plan: Plan
    _shared: _Shared | None = None

    def fit(self, cases: Cases) -> dict[Key, Approximation]:
        """The whole log's serve its segments too."""
        found: dict[Key, Approximation] = {}
        with one_blas_thread():
            for key, scored, *_ in cases.in_sample(self._sample):
                self._shared = self._shared or self._under(scored.behavior)
                weights, stand_in = self._stand_in(scored, self._shared.chances)
                for metric, rewards in self._shared.rewards.items():
                    weigher = Weigher(self._items, rewards, stand_in, self._facts(weights, rewards))
                    found[key._replace(metric=metric)] = _OverGroups(
                        _joint_if_steady(weigher, scored)
                    )
        return found

    def _under(self, behavior: Propensities) -> _Shared:
        (design, described), chances, balance = self._design, None, None
        if design.item is not None:
            chances, balance = GroupChances.of(design, described, behavior.logarithms(slice(None)))
        rewards = {
            name: cross_fit(design, np.asarray(reward, np.float64), balance)
            for name, reward in self._sample.log.rewards.items()
        }
        return _Shared(chances, rewards)

    def _stand_in(
        self, scored: ScoredLog, chances: GroupChances | None
    ) -> tuple[Weights, GroupChances | CrossFit | None]:
        if not scored.target.complete or chances is None:
            ratios = scored.plain_ratios(LARGEST_WEIGHT)
            # Without every item's probability, a weight is E[ρ | context, description].
            return "from the ratios", cross_fit(self._design[0], ratios)
        if scored.behavior.complete:
            return "exact", None
        return "from the target's probabilities", chances

    def _facts(self, weights: Weights, rewards: CrossFit) -> ItemFacts:
        items, (design, described) = self._items, self._design
        groups = len(np.unique(described.labels[items.code.group]))
        alike = drawn = np.zeros(0)
        if items.table is not None:
            alike = items.rows_alike(described)
            drawn = _spread_within_items(items, design, rewards) / items.table.rows
        return ItemFacts(
            weights=weights,
            over=_in_words(items, groups),
            groups=groups,
            rows_alike=alike,
            learned=rewards.learned,
            own_variance=rewards.own_effects.variance * bool(rewards.learned.any()),
            drawn_variance=drawn,
            is_drawn=items.is_drawn,
            is_rough=weights == "from the ratios" or not items.code.grouping,
            own_effects_z=rewards.own_effects.z,
        )

    @cached_property
    def _sample(self) -> EpisodeSample:
        sample = episode_sample(self.parts, MOST_FITTED_ROWS, self.plan.options.seed)
        if sample.endings.longest > 1:
            raise InputError(
                f"{self.parts.layout.name} has episodes of up to {sample.endings.longest:,} steps, "
                "but weights over groups of items are for one decision at a time. Leave out the "
                "item role; or, if no action affects a later row, pass --one-step (one_step=True)."
            )
        refuse_counts(sample.log, "Weighting over groups of items")
        return sample

    @cached_property
    def _items(self) -> Items:
        sample, options, layout = self._sample, self.plan.options, self.parts.layout
        catalog = None if options.items is None else catalog_of(options.items, layout)
        others = []
        if not sample.is_whole and sample.log.has("action"):
            rest = self.parts.reduce(partial(Examples.of, sample.log.actions.seen), operator.add)
            others = [Rows(rest.frame, layout)] if len(rest.frame) else []
        return Items.of(sample.log, others, catalog, options.features)

    @cached_property
    def _design(self) -> tuple[Design, Described]:
        return self._items.design(self._sample.log, self.plan.options.seed)


def _joint_if_steady(weigher: Weigher, sample: ScoredLog) -> Weigher:
    """Added weights count twice what columns share, so they serve only where much steadier."""
    items = weigher.items
    if items.added == items.weighed or weigher.facts.weights == "from the ratios":
        return weigher
    found = accumulate(sample, [item_sums(weigher)])[ITEM_SUMS]
    if found.ess < ESS.doubtful and found.steady_ess > _STEADIER * found.ess:
        return weigher
    return replace(weigher, items=replace(items, added=items.weighed))


def _spread_within_items(items: Items, design: Design, rewards: CrossFit) -> float:
    """The variance of what the model makes of one item's descriptions."""
    assert items.table is not None and design.item is not None
    rows = items.table.rows[design.item]
    if not items.is_drawn or not (rows > 1).any():
        return 0.0
    pairs = enumerate(zip(design.blocks, items.table.blocks, strict=True))
    gaps = {number: own - mean[design.item] for number, (own, mean) in pairs}
    squares = dots(rewards.fits[0].of_blocks(gaps), design.context) ** 2
    return float(squares.sum() / (1 - 1 / rows).sum())


def _in_words(items: Items, groups: int) -> str:
    code = items.code
    if not code.grouping:
        return f"{counted(groups, 'cluster')} of {listing(code.clustered, 4)}"
    names = [code.columns[each].name for each in code.grouping]
    if len(items.weighed) > 1:
        return f"the labels of {listing(names, 4)}"
    return f"{counted(groups, 'group')} by {listing(names, 4)}"
