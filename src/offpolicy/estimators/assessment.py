"""Every estimator by name, with its interval, for one target on one log."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.estimators import sampling
from offpolicy.estimators.critics import TabularCritic
from offpolicy.estimators.extent import beyond, hull, outside_range
from offpolicy.estimators.intervals import Allowance, Band, Interval
from offpolicy.estimators.resampling import Draws, Unseen
from offpolicy.estimators.sampling import Evidence
from offpolicy.estimators.summary import Summary
from offpolicy.estimators.sums import StepSums
from offpolicy.estimators.unlogged import Unlogged
from offpolicy.support.arrays import Floats

SAMPLING: dict[str, Callable[[Evidence], Draws]] = {
    "ois": sampling.ois,
    "wis": sampling.wis,
    "pdis": sampling.pdis,
    "wpdis": sampling.wpdis,
    "discounted_ois": sampling.discounted_ois,
    "discounted_wis": sampling.discounted_wis,
    "dr": sampling.dr,
    "wdr": sampling.wdr,
}


class Assessment:
    def __init__(
        self,
        summary: Summary,
        evidence: Evidence,
        models: Mapping[str, TabularCritic],
        declared: Interval | None,
        as_logged: StepSums | None = None,
        refits: Sequence[Evidence] = (),
        unlogged: Unlogged | None = None,
    ) -> None:
        """
        `as_logged` is the rewards' sums with every ratio 1, needed if episodes are unfinished.
        `refits` is the evidence under other fits of an estimated behavior policy.
        """
        self.evidence, self.models, self.declared = evidence, models, declared
        self.summary, self.level = summary, evidence.resample.level
        self._as_logged, self._refits = as_logged, refits
        self._unlogged = unlogged
        self._draws: dict[str, Draws] = {}
        self._bands: dict[str, Band] = {}
        returns = np.array(self.summary.extent.returns)
        if declared and not self.summary.endings.unfinished and beyond(returns, declared).any():
            worst = returns[beyond(returns, declared)][0]
            raise outside_range("An episode that hit the time limit", worst, declared)

    def draws(self, name: str) -> Draws:
        if name not in self._draws:
            found = self._fitted(name) if name in self.models else SAMPLING[name](self.evidence)
            self._draws[name] = self._with_refits(name, found)
        return self._draws[name]

    def band(self, name: str) -> Band:
        if name not in self._bands:
            stretch = self.evidence.resample.stretch
            self._bands[name] = Band.of(self.draws(name), self.allowance, stretch)
        return self._bands[name]

    @cached_property
    def logged_mean(self) -> float:
        return float(self.summary.episodes.logged.sum() / self.summary.episodes.count.sum())

    @cached_property
    def logged(self) -> Band:
        draws = sampling.logged(self.evidence)
        share, gained = self._tails(self._as_logged)
        allowance = replace(
            self.allowance,
            likely=self.declared or self.summary.extent.returns,
            outside=0.0,
            unfinished=share,
        )
        band = Band.of(draws, allowance, self.evidence.resample.stretch)
        return band.moved_to(self.logged_mean + gained)

    @cached_property
    def unfinished(self) -> tuple[float, float]:
        """The discounted share of the target's episodes that lack their tails, and their worth."""
        return self._tails(self.summary.streams["reward"])

    @cached_property
    def outside(self) -> float | None:
        """The share of the target's episodes that is known to leave the log's support.

        It is exact if both policies are tables. Else it is what the logged actions show, if any.
        """
        if (sums := self.summary.streams.get("outside")) is None:
            shares = [m.solution.unsupported for m in self.models.values() if not m.pooled]
            if self._unlogged:
                shares.append(self._unlogged.share(self.summary.endings, self.evidence.gamma))
            return min(max(shares, default=0.0), 1.0) or None
        share = self.evidence.mean(sums.per_decision + sums.start)[0]
        return min(share, 1.0) if math.isfinite(share) else 1.0

    @cached_property
    def allowance(self) -> Allowance:
        extent, outside, unfinished = self.summary.extent, self.outside or 0.0, self.unfinished[0]
        if self.declared:
            return Allowance(self.declared, self.declared, outside=outside, unfinished=unfinished)
        possible = extent.possible(self.evidence.gamma, self.summary.endings)
        # Rewards add up, so a better policy's returns may lie beyond all that were logged.
        guesses = [model.solution.value for model in self.models.values()]
        guesses += [self.draws("wpdis").value or self.logged_mean] if extent.dense else []
        down, up = hull(0.0, *(guess - self.logged_mean for guess in guesses))
        low, high = extent.returns
        likely = max(low + down, possible[0]), min(high + up, possible[1])
        # The extremes of a sum of many rewards are luck, which a heavy episode has no more of. But
        # it is more like the target than the log is, and so may go further on the lift's side.
        below, above = extent.moments.reach
        # Where episodes differ in length, the heaviest are the longest, and so the most extreme.
        far = 2 if self.summary.endings.horizon or not extent.dense else 2.5
        reach = (
            (1.25 if up and not down else far) * below,
            (1.25 if down and not up else far) * above,
        )
        allowance = Allowance(likely, possible, reach, outside=outside, unfinished=unfinished)
        if extent.dense:
            return allowance
        # One heavy failure can drag the value down, but the next heavy episode may well succeed.
        return replace(allowance, usual=(self.logged_mean + below, self.logged_mean + above))

    @cached_property
    def weights(self) -> Floats:
        """[group]: the target's weight, as a share of the whole."""
        weight = self.summary.episodes.weight
        return weight / (weight.sum() or 1.0)

    def unlike(self, other: "Assessment | None") -> float:
        """From 0 to 1: how differently this target and another, or the behavior, weigh episodes."""
        count = self.summary.episodes.count
        even = count / count.sum()
        theirs = even if other is None else other.weights
        apart = float(np.linalg.norm(self.weights - theirs))
        # Weights near 1 move an unseen episode's share little, however they differ.
        floor = 1 / math.sqrt(self.summary.episodes.episodes)
        spread = max(floor, *(float(np.linalg.norm(w - even)) for w in (self.weights, theirs)))
        return min(apart / spread, 1.0) if apart > 1e-12 else 0.0

    def _tails(self, sums: StepSums | None) -> tuple[float, float]:
        endings = self.summary.endings
        if sums is None or not endings.unfinished:
            return 0.0, 0.0
        return sampling.unfinished_tails(sums, self.evidence.gamma, endings.time_limit)

    def _fitted(self, name: str) -> Draws:
        """A model's value, resampled to first order through the rows that it was fitted to."""
        solution, resample = self.models[name].solution, self.evidence.resample
        center, samples = self.evidence.mean(self.summary.terms[name])
        unseen = Unseen(resample.unseen_as_logged.phantom, min(solution.unseen, 1.0))
        if self.models[name].pooled:  # Its ratios cannot show actions that were never logged.
            unseen = replace(unseen, missing=max(unseen.missing, self.evidence.first_missing))
        supported = (
            self.summary.streams["reward"].by_step.any() or solution.unseen < solution.visits
        )
        return Draws(
            solution.value if supported else None, samples + solution.value - center, unseen
        )

    def _with_refits(self, name: str, draws: Draws) -> Draws:
        """Add to the resamples how much the estimate moves between fits of the behavior policy."""
        if not self._refits or name not in SAMPLING or draws.value is None:
            return draws
        others = [SAMPLING[name](refit).value or 0.0 for refit in self._refits]
        between = np.mean(np.square(np.subtract(others, draws.value)))
        widen = math.sqrt(1 + between / (draws.samples.var() or 1.0))
        return replace(draws, samples=draws.value + widen * (draws.samples - draws.value))
