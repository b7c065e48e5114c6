"""The built-in models fitted to one target: each one's opinion, and the Q of the best."""

import math
from dataclasses import dataclass
from functools import cached_property
from threading import Semaphore

import numpy as np

from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import FoldMap
from offpolicy.models.fitted.actions import ActionCode, LabelledActions, alternatives_in
from offpolicy.models.fitted.candidates import Candidates, Form, Kind, kinds_for
from offpolicy.models.fitted.closeness import Closeness
from offpolicy.models.fitted.correction import opinion_of
from offpolicy.models.fitted.decisions import Decisions, StateCode
from offpolicy.models.fitted.linear_q import HeldOut, LinearQ
from offpolicy.models.fitted.model import FittedModel, Opinion, Thinness, blend
from offpolicy.models.fitted.probes import Probes
from offpolicy.models.fitted.thinness import share_of_visits
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import Predictor, ScoredBlock, ScoredLog
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.threads import in_threads

# A fit holds up to 5 kB a row. Only so many run side by side, however many cores there are.
_ROWS_AT_ONCE = 250_000
# Closeness is an input once this share of the target's actions are taken as average without it.
_UNTOLD = 0.05
# Two models differ from this many standard errors.
_BEYOND_CHANCE = 3.0


@dataclass(frozen=True)
class BuiltInQ:
    """For any part of the log."""

    states: StateCode
    actions: ActionCode | None
    folds: FoldMap
    linear: LinearQ

    def predict(self, scored: ScoredLog) -> Predictor:
        log = scored.log
        states, step, fold = self.states.states(log), log.places()[1], self.folds.of_rows(log)
        alternatives_in(scored.target)  # Once, before the threads would each ask the policy.

        def at(block: ScoredBlock) -> QValues:
            assert isinstance(block.rows, slice)
            decisions = Decisions(log, scored.target, self.actions, states, block.rows)
            return self.linear.values(decisions, step, fold)

        return at


@dataclass(frozen=True)
class BuiltIn:
    """For one log and reward. All targets share it."""

    log: Log
    transitions: Transitions
    folds: FoldMap
    code: StateCode
    actions: ActionCode | None

    def fit(
        self, target: Propensities, ratios: Floats | None
    ) -> tuple[FittedModel, LinearQ] | None:
        """The model, and the best member's Q. None if neither actions nor ratios are known."""
        decisions = self.decisions(target)
        if ratios is not None:  # A ratio this large would be a fit's only row.
            ratios = np.minimum(ratios, math.sqrt(len(ratios)))
        if not (kinds := kinds_for(decisions, self.transitions, has_ratios=ratios is not None)):
            return None
        candidates = self._candidates(decisions)
        probes = candidates.probes(decisions)
        closeness = self._closeness(decisions, probes)
        room = Semaphore(max(_ROWS_AT_ONCE // self.log.steps, 1))

        def fit(kind: Kind) -> tuple[LinearQ, HeldOut]:
            with room:
                return candidates.fit(kind, decisions, ratios, closeness)

        fits, held_out = zip(*in_threads(fit, kinds), strict=True)
        opinions = [opinion_of(each, ratios, candidates.transitions) for each in held_out]
        anchor = None
        if ratios is not None and probes.predicts(ratios[:, None]):
            anchor = opinions[[kind.form for kind in kinds].index(Form.BY_RATIOS)]
        opinion, shares = blend(opinions, anchor)
        leader = int(shares[:-1].argmax())
        past_effect = None
        if (past := probes.telling_past) is not None:
            with_past = candidates.fit(kinds[leader], decisions, ratios, closeness, past)[1]
            pair = with_past, held_out[leader]
            seeing, blind = (opinion_of(each, None, candidates.transitions) for each in pair)
            past_effect = seeing.minus(blind)
        best = leader if ratios is None else self._least_noisy(held_out, ratios)
        model = FittedModel(
            opinion,
            {str(kind): each.value for kind, each in zip(kinds, opinions, strict=True)},
            dict(zip(map(str, kinds), shares.tolist(), strict=True)),
            BuiltInQ(self.code, self.actions, self.folds, fits[best]),
            self._thinness(candidates, decisions, held_out[leader]),
            self.transitions.lift(opinion),
            past_effect,
            anchor is not None and any(_differ(anchor, each) for each in opinions[:-1]),
            held_out[leader].stopped,
        )
        return model, fits[best]

    def decisions(self, target: Propensities) -> Decisions:
        return Decisions(self.log, target, self.actions, self._states, slice(0, self.log.steps))

    @cached_property
    def _states(self) -> Array:
        return self.code.states(self.log)

    @cached_property
    def _untimed(self) -> Candidates:
        return Candidates(self.transitions, False, self.folds.seed)

    @cached_property
    def _timed(self) -> Candidates:
        return Candidates(self.transitions.timed(), True, self.folds.seed)

    def _candidates(self, decisions: Decisions) -> Candidates:
        """The step is an input only where it matters, since it thins out the rows of every fit."""
        probes = self._untimed.probes(decisions)
        if probes.step_matters:
            return self._timed
        says_actions = self.actions is not None and alternatives_in(decisions.target)
        is_guided = says_actions and probes.step_guides(decisions)
        return self._timed if is_guided else self._untimed

    def _closeness(self, decisions: Decisions, probes: Probes) -> Closeness | None:
        """Where the models of actions would miss something without it."""
        target = decisions.target
        if self.actions is None or not alternatives_in(target):
            return None
        if target.draws is not None and target.has_density:
            return None  # A draw is close to itself, which would bias the doubly robust estimators.
        closeness, actions = Closeness.of(decisions), self.actions
        is_untold = isinstance(actions, LabelledActions) and actions.untold_share(target) > _UNTOLD
        return closeness if is_untold or probes.predicts(closeness.taken(decisions)) else None

    def _least_noisy(self, held_out: tuple[HeldOut, ...], ratios: Floats) -> int:
        """The one whose residuals would add least to a doubly robust estimate."""
        weights = np.square(ratios) * self.transitions.stands_for * self.transitions.sample_weight
        losses = [
            (not e.is_stable, weights @ np.square(e.residuals[:, 0], dtype=float)) for e in held_out
        ]
        return losses.index(min(losses))

    def _thinness(self, candidates: Candidates, decisions: Decisions, held: HeldOut) -> Thinness:
        if self.actions is None or not alternatives_in(decisions.target):
            return Thinness()
        by_row = candidates.cells(decisions).thin(self.log, decisions.target)
        rows = candidates.transitions
        return Thinness(*(share_of_visits(each, held.occupancy, rows) for each in by_row))


def _differ(first: Opinion, second: Opinion) -> bool:
    gap = first.minus(second)
    return abs(gap.value) > _BEYOND_CHANCE * gap.error
