"""The pass that counts transitions, and the tabular models fitted to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from offpolicy.engines.parts import Parts
from offpolicy.estimators.case import Case, groups
from offpolicy.estimators.counts import Counts, Tally, block_rows
from offpolicy.estimators.critics import TabularCritic
from offpolicy.estimators.series import Unsettled
from offpolicy.estimators.summary import merged
from offpolicy.evaluation.passes import Job, Key, incomplete_target
from offpolicy.kernels.model import FOLDS
from offpolicy.log.log import Block
from offpolicy.support.errors import InputError


class ModelLimits(NamedTuple):
    pairs: int
    transitions: int
    work: float
    """Multiplications allowed for solving the model once."""


# `auto` does without a model that would cost far more than the rest; one asked for by name may.
AUTO_LIMITS = ModelLimits(200_000, 5_000_000, 3e8)
NAMED_LIMITS = ModelLimits(5_000_000, 15_000_000, 2e10)


def fit_models(parts: Parts, job: Job) -> dict[Key, dict[str, TabularCritic]]:
    """The first pass, if any estimator can use a tabular model."""
    question, has_state = job.question, "state" in parts.layout.roles
    named = ["mis"] * question.asks("mis")
    named += ["model"] * (question.asks("model") or (question.asks("dr", "wdr") and not job.critic))
    if named and not has_state:
        advice = "Name it with --column state=NAME; dr and wdr can use --features instead."
        raise parts.layout.missing("state column to fit a model to", advice)
    limits = dict.fromkeys(named, NAMED_LIMITS)
    if question.automatic and has_state and any(p.complete for p in job.targets.values()):
        limits.setdefault("model", AUTO_LIMITS)
    if not limits:
        return {}
    return {
        key: {
            name: critic
            for name, tally in tallies.by_name.items()
            if (critic := _fitted(name, tally, question.gamma, limits[name])) is not None
        }
        for key, tallies in job.run(parts, partial(_count, limits)).items()
    }


@dataclass(frozen=True)
class _Tallies:
    by_name: dict[str, Tally]

    def __add__(self, other: "_Tallies") -> "_Tallies":
        return _Tallies(merged(self.by_name, other.by_name))


def _count(limits: Mapping[str, ModelLimits], job: Job, key: Key, case: Case) -> _Tallies:
    log, tallies = case.log, {}
    for name, limit in limits.items():
        if name == "model" and not (case.target.complete and log.has("action")):
            if limit is NAMED_LIMITS:
                raise incomplete_target()
            continue

        def count(block: Block, name: str = name, limit: ModelLimits = limit) -> Tally:
            chances = case.target.probabilities(block.rows), case.behavior.probabilities(block.rows)
            fold, reward = groups(log, block, case.seed) % FOLDS, case.reward[block.rows]
            counts = Counts.of(log, block, fold, chances, reward, by_ratio=name == "mis")
            return Tally((counts,), limit.pairs, limit.transitions).bounded()

        blocks = case.over_blocks(count, block_rows(log, by_ratio=name == "mis"))
        tallies[name] = next(blocks)
        while tallies[name].parts and (tally := next(blocks, None)) is not None:
            tallies[name] += tally
    return _Tallies(tallies)


def _fitted(name: str, tally: Tally, gamma: float, limit: ModelLimits) -> TabularCritic | None:
    try:
        if (counts := tally.total()) is not None:
            if not counts.begun.any():
                return None
            return TabularCritic.of(counts, gamma, limit.work, pooled=name == "mis")
    except Unsettled:
        pass
    if limit is AUTO_LIMITS:
        return None
    raise InputError(
        f"This log is too large for a tabular model: the limits are {limit.pairs:,} pairs of state "
        f"and action, {limit.transitions:,} distinct transitions, and {limit.work:.0e} transitions "
        "times steps. Use coarser states, --features, or a sampling estimator."
    )
