"""An unknown behavior policy, fitted to the feature columns of a bounded sample of the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.cells import as_text
from offpolicy.log.labels import positions, stacked
from offpolicy.log.log import Block, Log
from offpolicy.log.probabilities import ProbabilityColumn
from offpolicy.models.action_classifier import ActionClassifier, Design, HeldOut, cross_fitted
from offpolicy.models.clocks import Clocks
from offpolicy.models.cross_fitting import over_folds
from offpolicy.models.features import FeatureCode
from offpolicy.policies.propensities import Policy, Propensities
from offpolicy.policies.rowwise import distributions, in_log_order
from offpolicy.sums.episode_sample import EpisodeSample, Reducible, episode_sample
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError

# The spread of an estimate between fits on other folds widens its interval. Each costs a fit.
_REFITS = 2
_MOST_CLASSES = 200
# A sample has at most this many rows, and rows times actions. The fit's error falls with the root
# of its rows, and its time and memory rise in proportion; docs/scale.md has the figures.
SAMPLE_ROWS, _SAMPLE_CELLS = 250_000, 10_000_000
# Rows times actions of a log in memory, whose probabilities are all kept: 3.2 GB.
_MOST_HELD_CELLS = 400_000_000
# Rows that one thread predicts at a time, which bounds the memory for their features.
_PREDICTED_ROWS = 1 << 15
_NAME = "the estimated behavior"


@dataclass(frozen=True)
class BehaviorFits:
    policy: Policy
    refits: tuple[Policy, ...]
    """Fitted on other folds, and to other samples if one does not hold the log."""
    clocks: tuple[str, ...]
    """Which of time and step they depend on."""
    sampled_rows: int | None
    """How many rows the policy was fitted to, unless those are all that have weight."""


def classified_behavior(
    parts: Reducible, actions: pl.Series, features: Sequence[str], learner: Any, seed: int
) -> BehaviorFits:
    """A calibrated classifier of the logged actions. `actions` are those of the whole log."""
    whole = parts.whole_log()
    _check_size(len(actions), whole)
    samples = _Samples(parts, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(actions)), seed)
    log = samples.first.log
    learner = learner if hasattr(learner, "predict_proba") else None
    design = Design(FeatureCode.of(log, features), Clocks(), learner)
    seeds, clocks = range(seed, seed + _REFITS + 1), Clocks.of(log)
    if clocks.names:
        first = _with_clocks_that_matter(log, design, clocks, seed)
        design = first.classifier.design
        clocks = clocks.only([*first.classifier.drift.clocks, *design.clocks.names])
        fits = [first, *(each.following(clocks) for each in samples.fits(design, seeds[1:]))]
    else:
        fits = samples.fits(design, seeds)
    policy, *refits = (_as_policy(fit, actions, whole, fit is fits[0]) for fit in fits)
    return BehaviorFits(policy, tuple(refits), clocks.names, None if samples.are_all else log.steps)


class _Samples:
    """A log larger than a sample gives each seed its own, so that refits show the sampling too."""

    def __init__(self, parts: Reducible, most_rows: int, seed: int) -> None:
        self._parts, self._most_rows, self._seed = parts, most_rows, seed
        self.first = episode_sample(parts, most_rows, seed)
        # One that falls short of its size has left out only episodes of weight 0.
        self.are_all = self.first.is_whole or self.first.log.steps < most_rows

    def fits(self, design: Design, seeds: Sequence[int]) -> list[HeldOut]:
        if self.are_all:
            return cross_fitted(self.first.log, design, seeds)
        return [cross_fitted(self._of(seed).log, design, [seed])[0] for seed in seeds]

    def _of(self, seed: int) -> EpisodeSample:
        if seed == self._seed:
            return self.first
        return episode_sample(self._parts, self._most_rows, seed)


def _with_clocks_that_matter(log: Log, design: Design, clocks: Clocks, seed: int) -> HeldOut:
    best = cross_fitted(log, design, [seed])[0].following(clocks)
    # Only the classifier can find that the features' effect changes while no total does.
    for name in clocks.names:
        seen = clocks.only([*best.classifier.design.clocks.names, name])
        (rival,) = cross_fitted(log, replace(design, clocks=seen), [seed])
        if rival.is_better_than(best):
            best = rival.following(clocks)
    return best


def _as_policy(fit: HeldOut, actions: pl.Series, whole: Log | None, complete: bool) -> Policy:
    """A log in memory is predicted once, however often it is scored."""
    own = fit.classifier.actions
    unseen = actions.filter(positions(actions, own) < 0)
    if len(unseen):
        own = stacked([own, unseen.gather(as_text(unseen).arg_sort())])
    policy = ClassifiedBehavior(fit.classifier, own, complete)
    if whole is None:
        return policy
    probs = policy.kept(fit.probs, whole) if fit.log is whole else policy.predicted(whole)
    return PredictedBehavior(own, _as_written(probs, whole), complete)


@dataclass(frozen=True)
class ClassifiedBehavior:
    """For any part of the log."""

    classifier: ActionClassifier
    actions: pl.Series
    """The classifier's, then those that only the rest of the log has."""
    complete: bool
    """False for a refit, of which only the logged action's probability is ever wanted."""

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        return _propensities(self.predicted(log), self.actions, log, behavior)

    def predicted(self, log: Log) -> Floats:
        """[row, action], or [row] of the logged actions if it is not complete."""
        found = np.empty((log.steps, len(self.actions)) if self.complete else log.steps)

        def predict(make_block: Callable[[], Block]) -> None:
            block = make_block()
            own = log.take(np.arange(block.episodes.start, block.episodes.stop))
            found[block.rows] = self.kept(self.classifier.probabilities(own), own)

        list(over_folds(predict, log.blocks(_PREDICTED_ROWS), self.classifier.design.learner))
        return found

    def kept(self, probs: Floats, log: Log) -> Floats:
        """As `predicted`, from the classifier's probabilities."""
        if unseen := len(self.actions) - probs.shape[1]:
            # An action that the sample lacks is taken to be as likely as one of its rows.
            rare = np.full((len(probs), unseen), 1 / self.classifier.rows)
            probs = np.column_stack([probs, rare]) / (1 + unseen / self.classifier.rows)
        if self.complete:
            return probs
        action = positions(log.actions.keys, self.actions)[log.actions.codes]
        return probs[np.arange(log.steps), action]


@dataclass(frozen=True)
class PredictedBehavior:
    """For one log in memory, or some of its episodes."""

    actions: pl.Series
    probs: Floats
    """As `ClassifiedBehavior.predicted`, with the rows in the order in which they were written."""
    complete: bool

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        return _propensities(in_log_order(self.probs, log), self.actions, log, behavior)


def _propensities(probs: Floats, actions: pl.Series, log: Log, behavior: bool) -> Propensities:
    if probs.ndim == 1:
        return Propensities.of(ProbabilityColumn(probs))
    return distributions(probs, actions, log, _NAME, behavior)


def _as_written(probs: Floats, log: Log) -> Floats:
    if log.rows.order is None:
        return probs
    written = np.zeros((log.rows.frame.height, *probs.shape[1:]))
    written[log.rows.order] = probs
    return written


def _check_size(actions: int, whole: Log | None) -> None:
    if actions > _MOST_CLASSES:
        raise InputError(
            f"A behavior policy cannot be estimated from features for {actions:,} actions: the "
            f"limit is {_MOST_CLASSES}. Give the logged probabilities, or group the actions."
        )
    if whole is not None and actions * whole.steps > _MOST_HELD_CELLS:
        raise InputError(
            f"The estimated probabilities of {actions:,} actions in {whole.steps:,} rows would "
            f"take too much memory: the limit is {_MOST_HELD_CELLS:,} rows times actions. Pass "
            "--engine stream."
        )
