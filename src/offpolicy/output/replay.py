"""An evaluation gone over again, for the numbers that its plots need."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from offpolicy.estimators.catalog import CLASSIC
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.pipeline import run_scored
from offpolicy.evaluation.records import Evaluation, Provenance
from offpolicy.kernels.episodes import ACTIVE
from offpolicy.kernels.scaled import logarithms
from offpolicy.log.log import Block
from offpolicy.policies.forms import is_estimate
from offpolicy.scoring.scored_log import ScoredBlock, ScoredLog
from offpolicy.scoring.weighting import Mixture
from offpolicy.sums.steps import StepSums, outcomes_of, sum_stream
from offpolicy.support.arrays import Floats, divide, frozen
from offpolicy.support.errors import InputError

# Eleven passes over this many steps keep a report within a second or two.
MOST_MIXED_STEPS = 1_000_000
_SHARES = np.linspace(0, 1, 11)
# A log's growth is shown at this many sizes, from a few episodes or a small part of it.
_CHECKPOINTS, _FIRST_EPISODES, _FIRST_PART = 16, 10, 1 / 500
# Ratios beyond these would overflow or vanish when squared.
_SQUARABLE = 1e-150, 1e150


class Replay:
    """The policies are scored once. Each estimate then takes a pass over some of the episodes."""

    def __init__(self, result: Evaluation) -> None:
        if not isinstance(result, Evaluation):
            raise InputError("This plot is of one evaluation. Pass comparison[name] to pick one.")
        if "request" in result.columns:
            raise InputError("This plot is of single actions' weights, and lists have none.")
        if (inputs := result.inputs) is None:
            raise InputError(
                "This plot needs the log's rows, which a streamed log, a segment and a pickled "
                "result do not keep. Evaluate the rows that you want with engine='memory'. "
                "Kernels, groups of items and a model alone have no such plot."
            )
        self.result, self.log = result, inputs.log
        policies = inputs.target, inputs.behavior
        scored = ScoredLog.of(self.log, *policies, result.gamma, result.run["seed"])
        self._scored = replace(scored, reward=self.log.rewards[inputs.reward])

    @staticmethod
    def of(result: "Evaluation | Replay") -> "Replay":
        return result if isinstance(result, Replay) else Replay(result)

    @property
    def estimator(self) -> str:
        """The headline if it is a classic estimator, else the weighted one that did better."""
        if any(self.result.estimator == each.name for each in CLASSIC):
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
            weighed = self._scored.weigh(block)
            outcomes = outcomes_of(weighed)
            if weighed.counts is None:
                return logarithms(outcomes.mantissas, outcomes.levels)
            each = logarithms(divide(outcomes.mantissas, weighed.counts), outcomes.levels)
            shown = min(MOST_MIXED_STEPS / self.result.episodes, 1.0)
            return np.repeat(each, np.ceil(weighed.counts * shown).astype(np.int64))

        found = np.concatenate(list(self._scored.over_blocks(of_block)))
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
            weighed = self._scored.weigh(block)
            squarable = np.clip(weighed.ratio, *_SQUARABLE) * (weighed.ratio > 0)
            raised = replace(
                weighed,
                ratio=frozen(squarable**power),
                levels=frozen(weighed.levels * power, np.int64),
                sample_weight=frozen(_each(weighed) ** (power - 1) * weighed.sample_weight),
            )
            return sum_stream(raised, raised.reward)[0]

        steps = reduce(operator.add, self._scored.over_blocks(of_block)).by_step
        return np.asarray(np.logaddexp(steps.log_sum(ACTIVE), steps.log_ended_before()))

    def accumulated(self, estimator: str) -> Iterator[Evaluation]:
        """Evaluations of ever more of the log's first episodes, ending with all of them."""
        log = self.log
        few = min(_FIRST_EPISODES, log.episodes // 4 + 1)
        least = max(log.starts[few], log.steps * _FIRST_PART)
        # In a large log each has twice the steps of the last, so together they cost two passes.
        doublings = round(math.log2(log.steps / least))
        count = doublings + 1 if log.steps > MOST_MIXED_STEPS else _CHECKPOINTS
        steps = np.geomspace(log.steps, least, count).round()
        for episodes in np.unique(np.searchsorted(log.starts, steps)):
            so_far = self._scored
            if episodes < log.episodes:
                so_far = so_far.take(np.arange(episodes))
            if (found := self._evaluate(so_far, estimator)) is not None:
                yield found

    def mixed(self, estimator: str) -> dict[float, Evaluation]:
        """For each share m, the policy that acts as the behavior with probability m at each step.

        Of a large log, a random sample of episodes is used.
        """
        scored = self._scored
        if self.mixed_part < 1:
            chance = np.random.default_rng(scored.seed).random(self.log.episodes)
            scored = scored.take(np.flatnonzero(chance <= max(self.mixed_part, chance.min())))
        # One very long episode can make a sample large all the same.
        shares = _SHARES if scored.log.steps < 2 * MOST_MIXED_STEPS else _SHARES[::5]
        found = {
            share: self._evaluate(replace(scored, weighting=Mixture(share)), estimator)
            for share in shares.tolist()
        }
        return {share: each for share, each in found.items() if each is not None}

    def _evaluate(self, scored: ScoredLog, estimator: str) -> Evaluation | None:
        result, run = self.result, self.result.run
        options = Options.checked(
            estimators=[estimator],
            gamma=result.gamma,
            level=result.level,
            seed=run["seed"],
            return_range=run.get("return_range"),
        )
        # The ratios are of the logged actions alone, whatever a mixture does with the others.
        scored = replace(scored, target=replace(scored.target, distribution=None))
        try:
            return run_scored(scored, options, Provenance(is_estimate(run.get("behavior"))))
        except InputError:  # In a part of the log, an unfinished episode can pass for a whole one.
            return None


def _each(block: ScoredBlock) -> Floats:
    """The sample weight of each one of the episodes that an entry counts."""
    return (
        block.sample_weight if block.counts is None else divide(block.sample_weight, block.counts)
    )
