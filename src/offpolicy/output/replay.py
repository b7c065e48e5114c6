"""An evaluation gone over again, for the numbers that its plots need."""

import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.sums import StepSums
from offpolicy.evaluation.api import evaluate
from offpolicy.evaluation.question import CLASSIC
from offpolicy.evaluation.results import Evaluation
from offpolicy.kernels.episodes import ACTIVE, ENDED
from offpolicy.kernels.scaled import logarithms
from offpolicy.log.log import Block
from offpolicy.policies.forms import is_estimate
from offpolicy.policies.scores import Scores, ratios
from offpolicy.support.arrays import Array, Floats, frozen
from offpolicy.support.errors import InputError

MOST_MIXED_STEPS = 1_000_000
_SHARES = np.linspace(0, 1, 11)


class Replay:
    """The policies are scored once. Each estimate then comes from `evaluate`, given the ratios."""

    def __init__(self, result: Evaluation) -> None:
        if not isinstance(result, Evaluation):
            raise InputError("This plot is of one evaluation. Pass comparison[name] to pick one.")
        if (inputs := result.inputs) is None:
            raise InputError(
                "This plot needs the log's rows, which a streamed log, a segment and a pickled "
                "result do not keep. Evaluate the rows that you want with engine='memory'."
            )
        self.result, self.log = result, inputs.log
        case = Case.of(self.log, inputs.target, inputs.behavior, result.gamma, result.run["seed"])
        self._case = replace(case, reward=self.log.rewards[inputs.reward])

    @staticmethod
    def of(result: "Evaluation | Replay") -> "Replay":
        return result if isinstance(result, Replay) else Replay(result)

    @property
    def estimator(self) -> str:
        """The headline if it is a classic estimator, else the weighted one that did better."""
        if self.result.estimator in CLASSIC:
            return self.result.estimator
        found = self.result.estimates
        widths = {name: np.ptp(found[name].interval) for name in ("wis", "wpdis") if name in found}
        return min(widths, key=widths.__getitem__, default="wis")

    @property
    def mixed_part(self) -> float:
        """About what share of the episodes `mixed` uses."""
        return min(MOST_MIXED_STEPS / self.log.steps, 1.0)

    @cached_property
    def log_weights(self) -> Floats:
        """The logarithm of each episode's weight, in ascending order."""

        def of_block(block: Block) -> Floats:
            batch, reward = self._case.batch(block), self._case.reward[block.rows]
            outcomes = StepSums.of(batch, reward, 1.0)[1]
            return logarithms(outcomes.values[0], outcomes.levels)

        found = np.concatenate(list(self._case.over_blocks(of_block)))
        found.sort()
        return found

    @cached_property
    def ess_by_step(self) -> Floats:
        """(Σw)² / Σw² of the weights so far. An ended episode keeps its last weight."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(2 * self._log_totals(1) - self._log_totals(2)))

    def _log_totals(self, power: int) -> Floats:
        """[step]: log Σ w^power, since a power of a weight is the weight of its ratios' powers."""

        def of_block(block: Block) -> StepSums:
            batch = self._case.batch(block)
            squarable = np.clip(batch.ratio, 1e-150, 1e150) * (batch.ratio > 0)
            raised = batch._replace(
                ratio=frozen(squarable**power),
                levels=frozen(batch.levels * power, np.int64),
                sample_weight=frozen(batch.sample_weight**power),
            )
            return StepSums.of(raised, self._case.reward[block.rows], 1.0)[0]

        sums = reduce(operator.add, self._case.over_blocks(of_block))
        ended = np.append(-np.inf, np.logaddexp.accumulate(sums.log_sum(ENDED)[:-1]))
        return np.asarray(np.logaddexp(sums.log_sum(ACTIVE), ended))

    def accumulated(self, estimator: str) -> Iterator[Evaluation]:
        """Evaluations of ever more of the log's first episodes, ending with all of them."""
        starts = self.log.starts
        least = max(starts[min(10, self.log.episodes // 4 + 1)], self.log.steps / 500)
        # In a large log each has twice the steps of the last, so together they cost two passes.
        doublings = round(math.log2(self.log.steps / least))
        count = doublings + 1 if self.log.steps > MOST_MIXED_STEPS else 16
        steps = np.geomspace(self.log.steps, least, count).round()
        for stop in np.unique(starts[np.searchsorted(starts, steps)]):
            with suppress(InputError):  # The first episodes may all have a sample weight of 0.
                yield self._evaluate(self._frame.head(int(stop)), estimator)

    def mixed(self, estimator: str) -> dict[float, Evaluation]:
        """For each share m, the policy that acts as the behavior with probability m at each step.

        Its ratios are m + (1 − m) ρ. Of a large log, a random sample of episodes is used.
        """
        frame = self._frame
        if self.mixed_part < 1:
            chance = np.random.default_rng(self._case.seed).random(self.log.episodes)
            kept = chance <= max(self.mixed_part, chance.min())
            frame = frame.filter(np.repeat(kept, np.diff(self.log.starts)))
        found = {}
        # One very long episode can make a sample large all the same.
        for share in _SHARES[:: 1 if len(frame) < 2 * MOST_MIXED_STEPS else 5].tolist():
            with suppress(InputError):
                found[share] = self._evaluate(frame.with_columns(_mixed(frame, share)), estimator)
        return found

    def _evaluate(self, frame: pl.DataFrame, estimator: str) -> Evaluation:
        result, run = self.result, self.result.run
        found = evaluate(
            frame,
            estimators=[estimator],
            gamma=result.gamma,
            level=result.level,
            seed=run["seed"],
            return_range=run.get("return_range"),
            density=True,
            one_step="episode" not in frame.columns,
        )
        # Ratios alone do not show that they rest on an estimate.
        doubted = found.verdict == "reliable" and is_estimate(run.get("behavior"))
        return replace(found, verdict="uncertain") if doubted else found

    @cached_property
    def _frame(self) -> pl.DataFrame:
        """The log with each ratio as the target's density, and 1 as the behavior's."""
        log, case, one_step = self.log, self._case, self.log.steps == self.log.episodes
        columns: dict[str, Array] = {
            "reward": case.reward,
            **_densities(case.target, case.behavior, log.steps),
        }
        # With the same ids come the same resamples. As clusters, ids are quicker to check.
        ids = "cluster" if log.clustered or one_step else "episode"
        per_episode = {ids: log.units, "sample_weight": log.sample_weights}
        if log.clustered and not one_step:
            per_episode["episode"] = np.arange(log.episodes)
        for name, values in per_episode.items():
            if values is not None:
                columns[name] = values if one_step else np.repeat(values, np.diff(log.starts))
        if log.endings is not None:
            for name, marked in (("terminated", ~log.endings[0]), ("truncated", log.endings[1])):
                columns[name] = np.zeros(log.steps, np.bool_)
                columns[name][log.starts[1:] - 1] = marked
        return pl.DataFrame(columns)


def _densities(target: Scores, behavior: Scores, steps: int) -> dict[str, Array]:
    ratio, levels = ratios(target, behavior, slice(0, steps))
    if len(levels):  # Some ratios lie beyond the range of a float.
        return {"target_logp": logarithms(ratio, levels), "behavior_logp": np.zeros(steps)}
    return {"target_prob": ratio, "behavior_prob": np.ones(steps)}


def _mixed(frame: pl.DataFrame, share: float) -> pl.Series:
    if "target_prob" in frame.columns:
        return frame["target_prob"] * (1 - share) + share
    stay, leave = (math.log(each) if each else -math.inf for each in (1 - share, share))
    return pl.Series("target_logp", np.logaddexp(frame["target_logp"].to_numpy() + stay, leave))
