"""The one pass over a log from which every estimate, interval and diagnostic follows."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from offpolicy.estimators.case import Case
from offpolicy.estimators.critics import Critic, Guesses, TabularCritic
from offpolicy.estimators.extent import Endings, Extent, check_returns
from offpolicy.estimators.influence import Suspects
from offpolicy.estimators.sums import GROUPS, Batch, EpisodeSums, StepSums
from offpolicy.kernels import episodes as kernels
from offpolicy.kernels.model import CLUES, sum_clues
from offpolicy.log.log import Block
from offpolicy.support.arrays import Array, Floats, frozen

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Needs:
    """What a pass gathers besides the sums of the rewards."""

    heaviest: int
    """How many of the largest weights to keep."""
    discounting_aware: bool = False
    critic: Critic | None = None
    """For the doubly robust residuals."""
    models: Mapping[str, TabularCritic] = field(default_factory=dict)
    """Those whose error to measure."""
    return_range: tuple[float, float] | None = None
    """Declared, and so to be checked."""


@dataclass(frozen=True)
class Summary:
    endings: Endings
    extent: Extent
    episodes: EpisodeSums
    suspects: Suspects
    streams: dict[str, StepSums]
    """Sums by step of "reward", and as needed "residual", "flat", "horizon" and "outside"."""
    terms: dict[str, Floats]
    """Sums by group: each model's first-order error under its name, and "clues"."""

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.endings + other.endings,
            self.extent + other.extent,
            self.episodes + other.episodes,
            self.suspects + other.suspects,
            merged(self.streams, other.streams),
            merged(self.terms, other.terms),
        )


def merged(first: Mapping[Key, Value], second: Mapping[Key, Value]) -> dict[Key, Value]:
    """The union of two dicts, adding the values of keys that both have."""
    both: dict[Key, Any] = dict(first)
    for key, value in second.items():
        both[key] = both[key] + value if key in both else value
    return both


def summarize(
    case: Case, needs: Needs, outside: Callable[[slice], Floats] | None = None
) -> Summary:
    """`outside` gives rows' probabilities of a target action that the behavior never takes."""
    log, gamma = case.log, case.gamma
    critics = {
        id(each): each for each in (needs.critic, *needs.models.values()) if each is not None
    }
    guessers = {key: critic.on(case) for key, critic in critics.items()}

    def summarize_block(block: Block) -> Summary:
        batch, reward = case.batch(block), frozen(case.reward[block.rows])
        firsts = batch.starts[:-1]
        of_rewards, outcomes = StepSums.of(batch, reward, gamma)
        episodes, weights = EpisodeSums.of(
            outcomes, batch.sample_weight, batch.group, needs.heaviest
        )
        if needs.return_range:
            check_returns(log, block, outcomes.returns, batch.cut, needs.return_range)
        streams, terms = {"reward": of_rewards}, {}
        if needs.discounting_aware:
            flat, horizon = _flat_partial_returns(batch, reward, gamma)
            streams["flat"] = StepSums.of(batch, flat, gamma)[0]
            streams["horizon"] = StepSums.of(batch, horizon, gamma)[0]
        if outside is not None:
            # The share that leaves at a step is weighted by the ratios before it: as V is, below.
            leaving = Guesses(np.zeros(len(reward)), outside(block.rows))
            lost = leaving.residuals(batch.starts, leaving.q, 1.0)
            streams["outside"] = StepSums.of(batch, lost, gamma, leaving.v[firsts])[0]
        for key, guess in guessers.items():
            guesses = guess(block, batch)
            residuals = guesses.residuals(batch.starts, reward, gamma)
            if critics[key] is needs.critic:
                streams["residual"] = StepSums.of(batch, residuals, gamma, guesses.v[firsts])[0]
            for name, model in needs.models.items():
                if critics[key] is model:
                    terms.update(
                        _model_terms(name, model, batch, guesses, residuals, reward, gamma)
                    )
        return Summary(
            Endings.of(block.lengths, log.cuts(block)),
            Extent.of(batch, reward, outcomes.returns),
            episodes,
            Suspects.of(log, block, weights, outcomes.returns, episodes),
            streams,
            terms,
        )

    return reduce(operator.add, case.over_blocks(summarize_block))


def _flat_partial_returns(batch: Batch, reward: Array, gamma: float) -> tuple[Floats, Floats]:
    """Discounting as a chance of stopping: the rewards so far times it, and the chance."""
    stopping = np.full(len(reward), 1.0 - gamma)
    stopping[batch.starts[1:] - 1] = 1.0
    so_far = kernels.walk(batch.starts, batch.ratio, batch.levels, reward, 1.0, backward=False)[2]
    return stopping * so_far, stopping


def _model_terms(
    name: str,
    model: TabularCritic,
    batch: Batch,
    guesses: Guesses,
    residuals: Floats,
    reward: Array,
    gamma: float,
) -> dict[str, Floats]:
    """Each episode moves a model's value by V(first state) + Σ importance × residual."""
    assert guesses.pair is not None and guesses.in_sample is not None
    firsts, importance = batch.starts[:-1], model.solution.importance
    cut = np.flatnonzero(batch.cut)
    stops = batch.starts[cut + 1]
    unknown = stops[stops - firsts[cut] != (model.time_limit or 0)] - 1
    errors = importance.take(guesses.pair) * residuals
    errors[unknown] = 0.0
    if model.pooled:
        errors *= batch.ratio
    if batch.longest > 1:
        errors = np.add.reduceat(errors, firsts)
    terms = {name: batch.by_group(errors + guesses.v[firsts])}
    if not model.pooled and batch.longest > 1:
        # These residuals sum to 0 in each pair, so that nothing but the past can explain them.
        misfits = guesses.in_sample.residuals(batch.starts, reward, gamma)
        # Cut rows did not end. Leaving them out would leave too many endings among the rest.
        going_on = model.solution.going_on
        ahead = np.nan if going_on is None else going_on[guesses.pair[unknown]]
        misfits[unknown] = np.nan_to_num(misfits[unknown] + ahead)
        terms["clues"] = np.zeros((GROUPS, CLUES))
        rows = batch.starts, batch.ratio, misfits, model.values.rounding, guesses.pair
        sum_clues(*rows, importance, batch.sample_weight, batch.group, terms["clues"])
    return terms
