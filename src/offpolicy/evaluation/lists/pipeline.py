"""One run on a log of lists: plan, fit, sum, estimate, choose and judge."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from offpolicy.engines.parts import Parts
from offpolicy.evaluation.answer import Answer
from offpolicy.evaluation.cases import Key
from offpolicy.evaluation.lists.estimates import ListEstimates
from offpolicy.evaluation.lists.fit_pass import fit
from offpolicy.evaluation.lists.judgement import judged_lists
from offpolicy.evaluation.lists.main_pass import gather
from offpolicy.evaluation.lists.plan import make_plan
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.provenance import of_run
from offpolicy.evaluation.records import Evaluation
from offpolicy.policies.lists.forms import ByScores
from offpolicy.sums.episodes import EPISODES
from offpolicy.support.errors import InputError
from offpolicy.support.threads import one_blas_thread

# Ratios among the shown items alone are too large: a mean weight above this gives that away.
_MEAN_WITHOUT_CANDIDATES = 1.2


def run_lists(
    parts: Parts, targets: Mapping[str, Any], behavior: Any, options: Options
) -> tuple[dict[Key, Answer], dict[Key, Evaluation]]:
    plan = make_plan(parts, targets, behavior, options)
    with one_blas_thread() if options.learner is None else nullcontext():
        fits = fit(parts, plan)
        gathered = gather(parts, plan, fits)
    checked = gathered.evidence.check(options.by)
    answers, results = {}, {}
    for key, sums in gathered.cases.items():
        if not sums.as_logged[EPISODES].count.any():
            continue
        estimates = ListEstimates.of(sums, fits[key.target, key.metric], plan.options)
        if parts.layout.has_slot_rows and isinstance(plan.targets[key.target], ByScores):
            _check_has_candidates(estimates, parts.layout.name)
        origin = replace(
            of_run(parts.layout, options, targets[key.target], behavior),
            estimated_behavior=options.estimated_propensities,
            doubts=checked.doubts,
            notes=(*gathered.notes, *plan.notes[key.target], *checked.notes),
        )
        answers[key], results[key] = judged_lists(estimates, origin)
    if not results:
        raise InputError(f"{parts.layout.name}: every sample weight is 0.")
    return answers, results


def _check_has_candidates(estimates: ListEstimates, log_name: str) -> None:
    """A log may show all its candidates, and then lacks none."""
    sums = estimates.lists.sums
    weights = [estimates.episodes(each) for each in sums.weighted if estimates.lists.has(each)]
    mean = max(each.weight.sum() / each.count.sum() for each in weights)
    if not sums.unshown and mean > _MEAN_WITHOUT_CANDIDATES:
        raise InputError(
            f"{log_name} has rows only for the items that were shown, and a target that goes by "
            "scores needs every candidate. Add the others with an empty position, or give the "
            "target as target_slot_prob or choice:COLUMN."
        )
