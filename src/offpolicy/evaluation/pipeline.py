"""One run, from a log and some targets to their comparison. `evaluate` has a single target."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from offpolicy.diagnostics.probabilities.checks import Checked, check
from offpolicy.engines.opening import open_parts
from offpolicy.engines.parts import Parts
from offpolicy.estimators.approximation import Approximation
from offpolicy.estimators.lists import ListEstimator
from offpolicy.evaluation.answer import answer
from offpolicy.evaluation.approximators import approximator_for
from offpolicy.evaluation.cases import Case, Key, scored_cases
from offpolicy.evaluation.comparison import compared
from offpolicy.evaluation.estimates import estimate
from offpolicy.evaluation.judgement import judged
from offpolicy.evaluation.main_pass import (
    CaseSums,
    Fits,
    rewards_as_logged,
    sum_as_logged,
    sum_case,
    sum_cases,
)
from offpolicy.evaluation.model_pass import Models, fit_models, wanted_models
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan, make_plan
from offpolicy.evaluation.provenance import provenance
from offpolicy.evaluation.records import Comparison, Evaluation, Provenance
from offpolicy.evaluation.remembered import remembering
from offpolicy.log.feature_names import feature_names
from offpolicy.log.layout import Layout, ReadOptions
from offpolicy.models.fitted.model import FittedModel
from offpolicy.policies.forms import columns_wanted, has_density, is_estimate, needs_whole_log
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.episodes import EPISODES
from offpolicy.support.errors import InputError
from offpolicy.support.threads import one_blas_thread


def run(
    source: object,
    targets: Mapping[str, Any],
    behavior: Any,
    options: Options,
    reading: ReadOptions,
) -> Comparison:
    if options.guaranteed and is_estimate(behavior):
        raise InputError("No bound is guaranteed when the behavior policy is an estimate.")

    # Read.
    forms = [*targets.values(), behavior, options.q]
    named = [*options.features, options.by] if options.by else options.features
    # Estimates are tested against every other column.
    columns = None if options.estimated_propensities else columns_wanted(forms, named)
    reading = replace(reading, wanted=columns, in_use=tuple(named))
    whole = options.needs_whole_log or partial(needs_whole_log, forms)
    with open_parts(source, reading, needs_whole=whole, whole_clusters=False) as opened:
        options = replace(options, features=feature_names(opened.layout, options.features))
        if opened.layout.has_lists:
            from offpolicy.evaluation.lists.pipeline import run_lists

            return compared(*run_lists(opened, targets, behavior, options))
        _refuse_list_estimators(options, opened.layout)
        parts, plan = make_plan(opened, targets, behavior, options)

        # Score, fit and sum.
        sums, fits = _passes(parts, plan, audited=not is_estimate(behavior))
        unfinished = any(each.totals[ENDINGS].unfinished for each in sums.values())
        as_logged = sum_as_logged(parts, options) if unfinished else {}

    # Estimate, bound and diagnose.
    evidence = next(iter(sums.values())).evidence
    checked = Checked() if evidence is None else check(evidence, options.by)
    answers, results = {}, {}
    for key, case in _with_weight(sums, parts.layout.name).items():
        logged = as_logged.get(key._replace(target=""))
        answers[key] = answer(
            estimate(case, fits.tabular.get(key, {}), logged, options, fits.fitted.get(key)),
            options,
        )
        origin = provenance(key, parts, plan, targets[key.target], behavior)
        origin = replace(
            origin, doubts=(*checked.doubts, *origin.doubts), notes=(*origin.notes, *checked.notes)
        )
        results[key] = judged(answers[key], case, options, origin)
    return compared(answers, results)


def _refuse_list_estimators(options: Options, layout: Layout) -> None:
    for each in options.estimators or ():
        if isinstance(each, ListEstimator):
            advice = "Name it with --column request=NAME, and the slot with position=NAME."
            raise layout.missing(f"request column, which {each.name} needs", advice)


def _passes(parts: Parts, plan: Plan, *, audited: bool) -> tuple[dict[Key, CaseSums], Fits]:
    options, wanted = plan.options, wanted_models(plan, parts.layout)
    features = None
    if options.requires_fit or (options.features and options.automatic):
        from offpolicy.evaluation.feature_pass import FeaturePass

        features = FeaturePass(parts, plan)
    audited = audited and has_density(plan.behavior)
    tabular: dict[Key, Models] = {}
    fitted: dict[Key, FittedModel] = {}
    sums: dict[Key, CaseSums] = {}
    approximate: dict[Key, Approximation] = {}
    approximator = approximator_for(parts, plan)
    fits = Fits(tabular, fitted, plan.supplied_q, plan.estimated, approximate)
    with remembering(plan, parts, twice=bool(wanted or approximator)) as for_passes:
        for cases in scored_cases(parts, for_passes):
            approximate |= approximator.fit(cases) if approximator else {}
            tabular |= fit_models(cases, wanted, options.gamma)
            fitted |= features.fit(cases) if features else {}
            with one_blas_thread() if features and options.learner is None else nullcontext():
                sums |= sum_cases(cases, options, fits, audited=audited)
            # A Q may hold a number for each row, and is of no more use.
            fitted |= {key: replace(model, q=None) for key, model in fitted.items()}
    return sums, fits


def run_scored(scored: ScoredLog, options: Options, origin: Provenance) -> Evaluation | None:
    """The last stages alone, for estimators without a model. None if every sample weight is 0."""
    case = sum_case(options, Fits(), Case(Key(None, "", ""), scored))
    if not case.totals[EPISODES].count.any():
        return None
    as_logged = None
    if case.totals[ENDINGS].unfinished:
        as_logged = rewards_as_logged(scored.log, scored.reward, scored.gamma)
    return judged(answer(estimate(case, {}, as_logged, options), options), case, options, origin)


def _with_weight(sums: Mapping[Key, CaseSums], log_name: str) -> dict[Key, CaseSums]:
    """Without the segments whose sample weights are all 0."""
    kept = {key: case for key, case in sums.items() if case.totals[EPISODES].count.any()}
    if not kept:
        raise InputError(f"{log_name}: every sample weight is 0.")
    return kept
