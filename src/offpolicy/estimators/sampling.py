"""The importance sampling estimators, each a function of a log's sums.

Over n episodes: w_t is the product of an episode's ratios up to step t, w that of all of them,
r_t a reward and G the return. An ended episode keeps its last weight, with reward 0.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.estimators.resampling import Draws, Resampler, Unseen
from offpolicy.estimators.sums import EpisodeSums, StepSums
from offpolicy.kernels.episodes import ACTIVE, CUT, ENDED, REWARD
from offpolicy.support.arrays import Floats, divide


class Evidence:
    """A log's sums, with what several estimators need of them worked out once."""

    def __init__(
        self,
        episodes: EpisodeSums,
        streams: Mapping[str, StepSums],
        gamma: float,
        level: float,
        seed: int,
    ) -> None:
        self.episodes, self.streams, self.gamma = episodes, streams, gamma
        self.resample = Resampler(episodes, level, seed)

    @cached_property
    def stages(self) -> tuple[Floats, Unseen]:
        return self.resample.by_stage(self.streams["reward"])

    @cached_property
    def stage_totals(self) -> Floats:
        return np.asarray(self.streams["reward"].stage_weights.sum(axis=0))

    @cached_property
    def first_missing(self) -> float:
        """The share by which the first step's ratios fall short."""
        return float(self.resample.missing(self.streams["reward"].stage_weights[:, :1])[0])

    @cached_property
    def step_weights(self) -> Floats:
        return step_weights(self.streams["reward"], self.gamma)

    @cached_property
    def ess(self) -> float:
        """(Σw)² / Σw²."""
        return float(divide(self.episodes.weight.sum() ** 2, self.episodes.squares[0]))

    def mean(self, by_group: Floats) -> tuple[float, Floats]:
        """The average over episodes, in the log and in each resample."""
        with np.errstate(invalid="ignore", over="ignore"):
            value = float(by_group.sum() / self.episodes.count.sum())
            return value, self.resample(by_group) / self.resample.count


def logged(evidence: Evidence) -> Draws:
    """Σ G / n: what the behavior policy earned."""
    return Draws(*evidence.mean(evidence.episodes.logged), evidence.resample.unseen_as_logged)


def ois(evidence: Evidence) -> Draws:
    """Σ w G / n. Unbiased, and unbounded (Sutton and Barto, equation 5.5)."""
    return Draws(
        *evidence.mean(evidence.episodes.ordinary), evidence.resample.unseen, ordinary=True
    )


def wis(evidence: Evidence) -> Draws:
    """Σ w G / Σ w. Always within the logged returns (Sutton and Barto, equation 5.6)."""
    sums, resample = evidence.episodes, evidence.resample
    value = float(sums.weighted.sum() / sums.weight.sum()) if sums.weight.any() else None
    return Draws(value, divide(resample(sums.weighted), resample.weight), resample.unseen)


def pdis(evidence: Evidence, stream: str = "reward") -> Draws:
    """Σ_t γ^t Σ w_t r_t / n: a reward is weighted only by the ratios before it (Precup, 2000)."""
    sums = evidence.streams[stream]
    return Draws(*evidence.mean(sums.per_decision + sums.start), evidence.stages[1], ordinary=True)


def wpdis(evidence: Evidence, stream: str = "reward") -> Draws:
    """Σ_t γ^t (Σ w_t r_t / Σ w_t): each step is normalized by itself (Thomas, 2015)."""
    sums, (weights, unseen) = evidence.streams[stream], evidence.stages
    start, starts = evidence.mean(sums.start)
    value = start + float(evidence.step_weights @ _mean_of_active(sums, REWARD))
    by_stage = divide(sums.stage_rewards.sum(axis=0), evidence.stage_totals).sum()
    samples = divide(evidence.resample(sums.stage_rewards), weights).sum(axis=1)
    # Resamples go by stages of several steps, so they are centered anew on the exact value.
    samples += starts + (value - start - by_stage)
    return Draws(value if sums.by_step[0, ACTIVE] else None, samples, unseen)


def discounted_ois(evidence: Evidence) -> Draws:
    """Σ Σ_t c_t w_t Ḡ_t / n (Sutton and Barto, equation 5.9).

    Ḡ_t is the undiscounted sum of rewards up to t, and c_t the chance that discounting stops
    there: (1 − γ) γ^t, or γ^t at an episode's last step.
    """
    return replace(pdis(evidence, "flat"), unseen=_unseen_when_discounted(evidence))


def discounted_wis(evidence: Evidence) -> Draws:
    """Σ Σ_t c_t w_t Ḡ_t / Σ Σ_t c_t w_t (Sutton and Barto, equation 5.10)."""
    flat, horizon = evidence.streams["flat"], evidence.streams["horizon"]
    steps = np.arange(len(flat.levels))
    log_discounts = (
        steps * np.log(evidence.gamma) if evidence.gamma else np.where(steps, -np.inf, 0)
    )
    log_shares = horizon.log_sum(REWARD) + log_discounts
    if (top := log_shares.max()) == -np.inf:
        return wis(evidence)
    shares = np.exp(log_shares - top)
    value = shares @ divide(flat.by_step[:, REWARD], horizon.by_step[:, REWARD]) / shares.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        earned, weight = (evidence.resample(sums.per_decision) for sums in (flat, horizon))
        samples = divide(earned, weight, value)
    return Draws(float(value), samples, _unseen_when_discounted(evidence))


def dr(evidence: Evidence) -> Draws:
    """V(s_0) + pdis of the residuals r_t + γ V(s_t+1) − Q(s_t, a_t) (Jiang and Li, 2016)."""
    return replace(pdis(evidence, "residual"), ordinary=False)


def wdr(evidence: Evidence) -> Draws:
    """V(s_0) + wpdis of the same residuals (Thomas and Brunskill, 2016)."""
    return wpdis(evidence, "residual")


def _unseen_when_discounted(evidence: Evidence) -> Unseen:
    return evidence.resample.unseen if evidence.gamma == 1 else evidence.stages[1]


def _mean_of_active(sums: StepSums, column: int) -> Floats:
    return divide(sums.by_step[:, column], sums.by_step[:, ACTIVE])


def _discounts(sums: StepSums, gamma: float) -> Floats:
    return np.power(gamma, np.arange(len(sums.levels), dtype=np.float64))


def step_weights(sums: StepSums, gamma: float) -> Floats:
    """[step]: γ^t times the share of the weight that belongs to episodes still going."""
    active = sums.log_sum(ACTIVE)
    ended = np.append(-np.inf, np.logaddexp.accumulate(sums.log_sum(ENDED)[:-1]))
    with np.errstate(invalid="ignore", over="ignore"):
        going = np.where(active > -np.inf, 1 / (1 + np.exp(ended - active)), 0.0)
    return going * _discounts(sums, gamma)


def unfinished_tails(sums: StepSums, gamma: float, time_limit: int | None) -> tuple[float, float]:
    """The discounted share of weight in unfinished episodes, and a guess at what their tails add.

    The guess lets them go on as the episodes that were still going did (Kaplan and Meier, 1958).
    """
    cut, ended = _mean_of_active(sums, CUT), _mean_of_active(sums, ENDED)
    if time_limit:
        cut[-1] = 0.0
    as_logged, completed = (np.append(1.0, np.cumprod(1 - e)[:-1]) for e in (ended, ended - cut))
    gained = (completed - as_logged) * _discounts(sums, gamma) @ _mean_of_active(sums, REWARD)
    return float(gamma * step_weights(sums, gamma) @ cut), float(gained)
