"""Fitted Q evaluation of any target on one log and reward: which models, and what they come to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.log.log import Log
from offpolicy.models.clocks import TIME, Clocks
from offpolicy.models.cross_fitting import FoldMap, TooFewToFit, folds
from offpolicy.models.features import FeatureCode
from offpolicy.models.fitted.actions import alternatives_in
from offpolicy.models.fitted.built_in import BuiltIn
from offpolicy.models.fitted.decisions import StateCode, action_code
from offpolicy.models.fitted.learned_q import KnownValues, LearnedQ, WarmStart, fit_learner
from offpolicy.models.fitted.learner_inputs import InputCode, LearnerRows
from offpolicy.models.fitted.linear_q import LinearQ
from offpolicy.models.fitted.model import FittedModel, Thinness
from offpolicy.models.fitted.thinness import Cells
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.models.q_model import QModel
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.q_values import QValues
from offpolicy.sums.endings import Endings
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError
from offpolicy.support.threads import one_blas_thread

LEARNER, CORRECTED = "learner", "learner, corrected by sampling"
# The built-in models work in single precision, and their sums must stay within it.
_LARGEST_REWARD = 1e27


@dataclass(frozen=True)
class Settings:
    features: Sequence[str]
    learner: Any
    by_time: bool
    """The behavior changed with time, so a Q that ignored it would credit actions with drift."""
    continuous: bool
    gamma: float
    seed: int
    in_place: bool
    """Q will be asked about no rows but those that it is fitted to."""


@dataclass(frozen=True)
class Fitter:
    """It keeps all that does not depend on the target."""

    log: Log
    reward: Array
    endings: Endings
    settings: Settings

    def fit(self, target: Propensities, ratios: Floats | None) -> FittedModel | None:
        """None if too little is known of the target.

        Raises:
            TooFewToFit
        """
        says_actions = alternatives_in(target) > 0 and self._has_actions
        is_one_step = self.endings.longest == 1
        if is_one_step and ratios is not None:
            return self._of_one_step(target, ratios) if says_actions else None
        if ratios is None and says_actions:
            ratios = _matches(target)
        with one_blas_thread():
            found = self._built_in.fit(target, ratios)
        if found is None:
            return None
        model, linear = found
        # A classifier cannot fit returns, and is there for the behavior policy.
        is_classifier = hasattr(self.settings.learner, "predict_proba")
        if self.settings.learner is None or not says_actions or (is_classifier and not is_one_step):
            return model
        start = None if is_one_step else self._warm_start(linear, target, ratios)
        return self._led_by_learner(model, *self._learned(target, start))

    def _of_one_step(self, target: Propensities, ratios: Floats) -> FittedModel:
        """Here sampling can check a model, so one serves."""
        q, values = self._learned(target, None)
        rows, corrections = self._transitions, ratios * (self._transitions.reward - values.q)
        opinion = rows.opinion(values.v, corrections)
        corrected = opinion.value + rows.mean_return(corrections).value
        by_row = Cells.whole(len(rows)).thin(self.log, target)
        thinness = Thinness(
            *(float(np.average(each, weights=rows.sample_weight)) for each in by_row)
        )
        members = {LEARNER: opinion.value, CORRECTED: corrected}
        shares = dict.fromkeys(members, 1 / len(members))
        return FittedModel(opinion, members, shares, q, thinness, rows.lift(opinion))

    def _led_by_learner(self, model: FittedModel, q: QModel, values: QValues) -> FittedModel:
        """The value and Q are the learner's. The built-in models show how far it may be off."""
        rows = self._transitions
        value = rows.opinion(values.v[rows.first_rows], np.zeros(len(rows))).value
        opinion = replace(model.opinion, value=value)
        members = {LEARNER: value, **model.members}
        shares = {LEARNER: 0.5, **{name: share / 2 for name, share in model.shares.items()}}
        return replace(
            model, opinion=opinion, members=members, shares=shares, q=q, lift=rows.lift(opinion)
        )

    def _learned(self, target: Propensities, start: WarmStart | None) -> tuple[QModel, QValues]:
        """Its Q, and its values in the rows that it did not see."""
        log, learner = self.log, self.settings.learner
        code = InputCode.of(
            log, target, self._features, self._clocks, fills_gaps=learner is not None
        )
        rows = LearnerRows(code, log, target)
        fits = fit_learner(learner, rows, folds(log, self.settings.seed), self._transitions, start)
        q = LearnedQ(code, self._folds, fits)
        values = q.held_out(rows, log)
        return KnownValues(values) if self.settings.in_place else q, values

    def _warm_start(
        self, linear: LinearQ, target: Propensities, ratios: Floats | None
    ) -> WarmStart:
        decisions, step = self._built_in.decisions(target), self._transitions.step
        # Without ratios, the target's own probabilities are safe traces: that is Tree Backup.
        traces = target.probabilities(slice(None)) if ratios is None else np.minimum(ratios, 1.0)
        if self.settings.continuous and ratios is None:
            traces = np.zeros(len(step))
        return WarmStart(
            lambda fold: linear.values(decisions, step, np.full(len(step), fold)), traces
        )

    @property
    def _has_actions(self) -> bool:
        return self.settings.continuous or self.log.has("action")

    @cached_property
    def _folds(self) -> FoldMap:
        return FoldMap.of(self.log, self.settings.seed)

    @cached_property
    def _transitions(self) -> Transitions:
        return Transitions.of(self.log, self.reward, self.settings.gamma, self.endings, self._folds)

    @cached_property
    def _features(self) -> FeatureCode:
        return FeatureCode.of(self.log, self.settings.features)

    @cached_property
    def _clocks(self) -> Clocks:
        clocks = Clocks.of(self.log) if self.settings.by_time else Clocks()
        return clocks.only(name for name in clocks.names if name == TIME)

    @cached_property
    def _built_in(self) -> BuiltIn:
        log, continuous = self.log, self.settings.continuous
        if not self._transitions.stands_for.any():
            raise TooFewToFit("No row shows what follows it, so nothing can be fitted to features.")
        if np.abs(self.reward).max() > _LARGEST_REWARD:
            raise InputError(
                f"Q is fitted to rewards of up to {_LARGEST_REWARD:g}. Give them in larger units."
            )
        actions = action_code(log, continuous=continuous) if self._has_actions else None
        code = StateCode.of(log, self._features, self._clocks)
        return BuiltIn(log, self._transitions, self._folds, code, actions)


def _matches(target: Propensities) -> Floats | None:
    """For a deterministic target, weights that serve a fit as well as ratios: any that pick out
    the rows where the log does as it would."""
    if target.distribution is None:
        return None
    probs = target.distribution().probs
    matches = target.probabilities(slice(None))
    return matches / matches.mean() if (probs.max(axis=1) == 1).all() and matches.any() else None
