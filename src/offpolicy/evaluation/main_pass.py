"""The main pass: every sum that a case's estimators, intervals and diagnostics need."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from offpolicy.diagnostics.leaks import LEAKS
from offpolicy.diagnostics.probabilities.evidence import Evidence, gather
from offpolicy.engines.parts import Parts
from offpolicy.estimators.approximation import Approximation
from offpolicy.estimators.catalog import AUTO_MAY_USE, AUTO_MAY_USE_WITH_FEATURES
from offpolicy.estimators.estimator import Estimator
from offpolicy.estimators.fitted_q import FITTED
from offpolicy.estimators.item_groups import OVER_GROUPS
from offpolicy.evaluation import accumulators
from offpolicy.evaluation.cases import Case, Cases, Key, sum_over_parts
from offpolicy.evaluation.model_pass import Models, incomplete_target
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.segments import segments, segments_to_test
from offpolicy.log.log import Log
from offpolicy.models.fitted.model import FittedModel
from offpolicy.models.q_model import QModel
from offpolicy.models.supplied_q import SuppliedQ
from offpolicy.models.tabular.model import ActionModel
from offpolicy.policies.meaning import Meaning
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.scored_log import Predictor, ScoredLog
from offpolicy.sums.accumulator import Totals, accumulate
from offpolicy.sums.steps import REWARDS, StepSums
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError

_OWN_Q = "own Q"


@dataclass(frozen=True)
class Fits:
    """All that was fitted, or given, before the main pass."""

    tabular: Mapping[Key, Models] = field(default_factory=dict)
    fitted: Mapping[Key, FittedModel] = field(default_factory=dict)
    """To the features."""
    supplied_q: SuppliedQ | None = None
    estimated_behavior: bool = False
    approximate: Mapping[Key, Approximation] = field(default_factory=dict)
    """For the cases whose weights are not exact ratios. A segment without one has the log's."""


@dataclass(frozen=True)
class CaseSums:
    totals: Totals
    refits: tuple[Totals, ...]
    """The same under other fits of an estimated behavior policy."""
    estimators: tuple[Estimator, ...]
    """Those, besides the classic four, whose sums are here."""
    complete: bool
    """Whether the target gave every action's probability."""
    meaning: Meaning
    notes: tuple[str, ...]
    """How the log was understood."""
    has_ratios: bool = True
    evidence: Evidence | None = None
    """For the tests of the log's probabilities. Only the first case gathers it."""
    approximation: Approximation | None = None

    def __add__(self, other: "CaseSums") -> "CaseSums":
        return CaseSums(
            self.totals + other.totals,
            tuple(ours + theirs for ours, theirs in zip(self.refits, other.refits, strict=True)),
            tuple(each for each in self.estimators if each in other.estimators),
            self.complete and other.complete,
            self.meaning + other.meaning,
            tuple(dict.fromkeys(self.notes + other.notes)),
            self.has_ratios,
            self.evidence + other.evidence if self.evidence and other.evidence else None,
            self.approximation,
        )


def sum_cases(
    cases: Cases, options: Options, fits: Fits, *, audited: bool = False
) -> dict[Key, CaseSums]:
    work = _sum_with_evidence if audited else sum_case
    sums = cases.sum(partial(work, options, fits))
    for key, case in sums.items():
        if key.segment is None:
            case.meaning.check()
    return sums


def sum_case(options: Options, fits: Fits, case: Case) -> CaseSums:
    whole = case.key._replace(segment=None)
    approximation = fits.approximate.get(case.key, fits.approximate.get(whole))
    applied = case.scored if approximation is None else approximation.applied(case.scored)
    is_exact, case = applied is case.scored, case._replace(scored=applied)
    scored, wanted = _with_predictors(case, options, fits), options.named
    if options.automatic:
        wanted += AUTO_MAY_USE_WITH_FEATURES if options.features else AUTO_MAY_USE
    if options.automatic and approximation is not None and is_exact:
        wanted += OVER_GROUPS
    estimators = tuple(
        each for each in dict.fromkeys(wanted) if _can_have(each, scored, case.key in fits.fitted)
    )
    if FITTED in options.named and FITTED not in estimators:
        raise InputError(
            f"Where {options.by} is {case.key.segment!r}, there are too few episodes to fit a "
            "model to features. Group its values into fewer, or use the default estimator."
        )
    of_refits = accumulators.of_refit(estimators)
    own = accumulators.of_case(scored, estimators, options)
    if approximation is not None:
        own += approximation.sums
        of_refits += approximation.sums if is_exact else ()
    # Where ratios are estimates or approximate, their errors would pass for a leak.
    if scored.q_model == _OWN_Q and not fits.estimated_behavior and is_exact:
        own.append(LEAKS)
    return CaseSums(
        accumulate(scored, own),
        tuple(accumulate(replace(scored, behavior=refit), of_refits) for refit in case.refits),
        estimators,
        scored.target.complete,
        scored.target.meaning,
        scored.log.notes,
        scored.has_ratios,
        approximation=approximation,
    )


def _sum_with_evidence(options: Options, fits: Fits, case: Case) -> CaseSums:
    sums = sum_case(options, fits, case)
    if not case.is_first:
        return sums
    log = case.scored.log
    evidence = gather(log, case.scored.behavior, segments_to_test(log, options.by))
    return replace(sums, evidence=evidence)


def sum_as_logged(parts: Parts, options: Options) -> dict[Key, StepSums]:
    """A pass with every ratio 1, to complete the logged value where episodes are unfinished."""
    return sum_over_parts(parts, partial(_part_as_logged, options.by, options.gamma), options.by)


def rewards_as_logged(log: Log, reward: Array, gamma: float) -> StepSums:
    certain = Propensities(np.broadcast_to(1.0, log.steps).__getitem__)
    return accumulate(ScoredLog(log, certain, certain, reward, gamma), [REWARDS])[REWARDS]


def _part_as_logged(by: str | None, gamma: float, log: Log) -> dict[Key, StepSums]:
    return {
        Key(segment.label, metric, ""): rewards_as_logged(segment.log, reward, gamma)
        for segment in segments(log, by)
        for metric, reward in segment.log.rewards.items()
    }


def _can_have(estimator: Estimator, scored: ScoredLog, is_fitted: bool) -> bool:
    if estimator.uses_features:
        return is_fitted
    if estimator.model is not None and estimator.model.name not in scored.predictors:
        return False
    return not estimator.uses_q or scored.q_model is not None


def _with_predictors(case: Case, options: Options, fits: Fits) -> ScoredLog:
    scored, tabular = case.scored, fits.tabular.get(case.key, {})
    predictors: dict[str, Predictor] = {
        name: each.predict(scored) for name, each in tabular.items()
    }
    predictors |= scored.predictors
    q_model = ActionModel.name if ActionModel.name in tabular else scored.q_model
    wants_q = scored.has_ratios and (
        options.automatic or options.requires_q or options.requires_fit
    )
    if wants_q and (own := _own_q(case, options, fits)) is not None:
        predictors[_OWN_Q], q_model = own.predict(scored), _OWN_Q
    return replace(scored, predictors=predictors, q_model=q_model)


def _own_q(case: Case, options: Options, fits: Fits) -> QModel | None:
    """The user's Q, or else that of the features."""
    if fits.supplied_q is None:
        fitted = fits.fitted.get(case.key)
        if fitted is None and options.requires_q:  # For a small segment, the whole log's serves.
            fitted = fits.fitted.get(case.key._replace(segment=None))
        return None if fitted is None else fitted.q
    if fits.supplied_q.needs_every_action and not case.scored.target.complete:
        raise incomplete_target()
    return fits.supplied_q
