"""Support: how much of the target the log does not stand for.

There are two kinds of evidence. The actions show some of it outright, which is the *unsupported*
share. The weights show all of it, but with noise: their mean falls short of 1 by the *missing*
share. An interval allows for the larger of the two.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.kernels.scaled import unscaled
from offpolicy.log.cells import as_text
from offpolicy.log.labels import match
from offpolicy.log.log import Log
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import ScoredBlock, ScoredLog
from offpolicy.sums.accumulator import Accumulator, Totals
from offpolicy.sums.endings import ENDINGS, Endings
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.steps import StepSums, sum_stream
from offpolicy.support.arrays import Floats, sum_by
from offpolicy.support.threads import spans

# In standard errors: where a shortfall of the mean weight begins to count, and counts fully. Lower
# values widen the intervals of sound logs; higher ones miss rare actions. Tuned in the study.
_CHANCE, _BEYOND_CHANCE = 2.0, 4.0
# With fewer rows than this to an action, some are absent by chance, and the weights allow for it.
_ROWS_PER_ACTION = 20
# Past this many actions their names cost more to merge than the rest of the pass.
_MOST_ACTIONS = 100_000
_ROUNDING = 1e-9
# A probability this near to 1 may be 1, in float32.
_ROUNDED_CERTAINTY = 1e-6


def unsupported_share(totals: Totals, gamma: float, by_state: Iterable[float]) -> float | None:
    """The discounted share of the target's episodes that take an action outside the log.

    It is exact if the log gives every action's probability. Else it is the most that the rows show:
    by a probability of 1, by actions that none takes, or `by_state` in a tabular model. None if
    they show nothing.
    """
    leaving = 0.0
    if LEAVING_SUPPORT in totals:
        sums = totals[LEAVING_SUPPORT]
        with np.errstate(invalid="ignore", over="ignore"):
            share = (sums.per_decision + sums.start).sum() / totals[EPISODES].count.sum()
        leaving = min(float(share), 1.0) if math.isfinite(share) else 1.0
    if LISTED_SUPPORT in totals:
        return leaving
    unlogged = 0.0
    if UNLOGGED_ACTIONS in totals:
        unlogged = totals[UNLOGGED_ACTIONS].share(totals[ENDINGS], gamma)
    share = min(max([leaving + unlogged * (1 - leaving), *by_state]), 1.0)
    return share if share or known_support(totals) else None


def known_support(totals: Totals) -> "KnownSupport | None":
    """Where `unsupported_share` is exact, so that support explains no more of a shortfall."""
    if LISTED_SUPPORT in totals:
        return totals[LISTED_SUPPORT]
    if UNLOGGED_ACTIONS not in totals or OF_TWO_ACTIONS not in totals:
        return None
    unlogged = totals[UNLOGGED_ACTIONS]
    return totals[OF_TWO_ACTIONS] if len(unlogged.logged) == 2 and not unlogged.too_many else None


def has_continuous_actions(log: Log, behavior: Propensities) -> bool:
    """Whether the behavior's numbers are densities, which logarithms may be without saying so."""
    if log.layout.density:
        return True
    if not behavior.in_logs or not log.has("action"):
        return False
    return any(has_fractions(log.rows.frame[name]) for name in log.layout.roles["action"])


def has_fractions(column: pl.Series) -> bool:
    if column.dtype.is_nested():
        return True
    if column.dtype == pl.String:
        return bool(column.str.contains(r"^[\s(\[]*-?\d*\.\d*[1-9]").any())
    return column.dtype.is_float() and bool((column != column.floor()).any())


def missing_share(mean_weight: Floats, error: Floats) -> Floats:
    """How far weights fall short of 1: not at all if chance explains it, fully if it cannot."""
    shortfall = np.where(mean_weight < 1 - _ROUNDING, 1 - mean_weight, 0.0)
    z = shortfall / np.maximum(error, 1e-12)
    return shortfall * np.clip((z - _CHANCE) / (_BEYOND_CHANCE - _CHANCE), 0, 1)


@dataclass(frozen=True)
class UnloggedActions:
    """Actions that the target takes and the whole log lacks."""

    logged: frozenset[str]
    probabilities: dict[str, float]
    """For each target action that these rows lack, its probability summed over them."""
    unnamed: int = 0
    """How many actions a uniform target has, if it does not name them."""
    too_many: bool = False
    """Some rows had too many actions to list, so nothing can be said."""

    def __add__(self, other: "UnloggedActions") -> "UnloggedActions":
        logged, ours, theirs = self.logged | other.logged, self.probabilities, other.probabilities
        names = sorted((ours.keys() | theirs.keys()) - logged)
        both = {name: ours.get(name, 0.0) + theirs.get(name, 0.0) for name in names}
        unnamed = max(self.unnamed, other.unnamed)
        return UnloggedActions(logged, both, unnamed, self.too_many or other.too_many)

    def share(self, endings: Endings, gamma: float) -> float:
        """The discounted share of the target's episodes that take such an action."""
        if self.too_many or endings.steps < _ROWS_PER_ACTION * len(self.logged):
            return 0.0
        if self.unnamed:
            by_step = 1 - len(self.logged) / self.unnamed
        else:
            by_step = min(sum(self.probabilities.values()) / endings.steps, 1.0)
        if by_step <= _ROUNDING:
            return 0.0
        staying, length = gamma * (1 - by_step), endings.steps / endings.episodes
        return float(by_step * (1 - staying**length) / (1 - staying))


def _unlogged_actions(scored: ScoredLog) -> UnloggedActions | None:
    log, target = scored.log, scored.target
    if scored.unsupported is not None or target.distribution is None:
        return None
    if len(log.actions.keys) > _MOST_ACTIONS:
        return UnloggedActions(frozenset(), {}, too_many=True)
    seen, distribution = log.actions.seen, target.distribution()
    named = match(seen, distribution.keys, "the target")
    named = named[named >= 0]
    absent = np.ones(len(distribution.keys), np.bool_)
    absent[named] = False
    names = as_text(distribution.keys).to_numpy()
    logged = frozenset([*as_text(seen).to_list(), *names[named]])
    if not absent.any():
        return UnloggedActions(logged, {}, distribution.count)
    rows = (
        1.0
        if distribution.line is None
        else sum_by(distribution.line, None, len(distribution.probs))
    )
    mass = distribution.probs * np.reshape(rows, (-1, 1))
    totals = sum_by(distribution.codes.ravel(), mass.ravel(), len(distribution.keys))[absent]
    return UnloggedActions(logged, dict(zip(names[absent], totals.tolist(), strict=True)))


@dataclass(frozen=True)
class KnownSupport:
    least: float
    """The smallest probability above 0 that the behavior gives any action."""

    def __add__(self, other: "KnownSupport") -> "KnownSupport":
        return KnownSupport(min(self.least, other.least))


def _listed_support(scored: ScoredLog) -> KnownSupport | None:
    """Both policies list every action, or the log says that the actions are 0 and 1."""
    if scored.unsupported is not None and scored.behavior.distribution is not None:
        probs = scored.behavior.distribution().probs
        return KnownSupport(float(probs.min(where=probs > 0, initial=1.0)))
    if scored.target.complete or scored.behavior.complete or not scored.log.has("treatment_prob"):
        return None
    return _of_two_actions(scored)


def _of_two_actions(scored: ScoredLog) -> KnownSupport:
    """If the whole log has only two, each row gives the probabilities of both."""

    def least(rows: slice) -> float:
        prob = scored.behavior.probabilities(rows)
        if (most := prob.max()) >= 1:
            most = prob.max(where=prob < 1, initial=0.0)
        return float(min(prob.min(), 1 - most))

    return KnownSupport(min(map(least, spans(scored.log.steps))))


def _if_two_actions(scored: ScoredLog) -> KnownSupport | None:
    if scored.unsupported is not None or not scored.target.complete:
        return None
    return _of_two_actions(scored) if np.count_nonzero(scored.log.actions.present) <= 2 else None


def _leaving_support(block: ScoredBlock) -> StepSums | None:
    """The share that leaves at a step is weighted by the ratios before that step, as V is."""
    listed = block.scored.unsupported
    outside = _beside_certain_actions(block) if listed is None else listed(block.rows)
    if outside is None or not outside.any():
        return None
    nothing = np.zeros(len(block.reward))
    leaving = QValues(q=nothing, v=outside)
    at_next_row = leaving.residuals(block.starts, nothing, block.scored.gamma)
    return sum_stream(block, at_next_row, start=leaving.v[block.first_rows])[0]


def _beside_certain_actions(block: ScoredBlock) -> Floats | None:
    """Where the logged action had probability 1, the rest of the target is outside the support."""
    log, behavior = block.scored.log, block.scored.behavior
    logged, certain = behavior.logged(block.rows), 0 if behavior.in_logs else 1
    if log.layout.density or logged.max() < certain:
        return None
    if behavior.in_logs and (not log.has("action") or has_continuous_actions(log, behavior)):
        return None
    ratio = unscaled(block.ratio, block.levels)
    return np.where((logged >= certain) & (ratio < 1 - _ROUNDED_CERTAINTY), 1 - ratio, 0.0)


LEAVING_SUPPORT = Accumulator("leaving support", _leaving_support)
UNLOGGED_ACTIONS = Accumulator("unlogged actions", of_part=_unlogged_actions)
LISTED_SUPPORT = Accumulator("listed support", of_part=_listed_support)
OF_TWO_ACTIONS = Accumulator("support of two actions", of_part=_if_two_actions)
SUPPORT = LEAVING_SUPPORT, UNLOGGED_ACTIONS, LISTED_SUPPORT, OF_TWO_ACTIONS
