"""One case's estimates as an answer, and that as an evaluation."""

from collections.abc import Iterator
from dataclasses import replace

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.catalog import AUTO
from offpolicy.estimators.estimator import RIGHT_PROBABILITIES, Description
from offpolicy.estimators.importance import WIS
from offpolicy.estimators.lists import LIST_ESTIMATORS, LIST_MODEL, ListEstimator
from offpolicy.evaluation.answer import Answer
from offpolicy.evaluation.judgement import judged
from offpolicy.evaluation.lists import auto, interplay, modelled
from offpolicy.evaluation.lists.estimates import ListChoice, ListEstimates, one_step_case
from offpolicy.evaluation.records import Evaluation, Provenance
from offpolicy.intervals.band import Band
from offpolicy.intervals.monitoring import monitoring_stretch
from offpolicy.scoring.lists.names import POSITION_BASED, PSEUDO_INVERSE, WHOLE_LIST
from offpolicy.scoring.lists.pseudo_inverse import MOST_CELLS, MOST_SETS
from offpolicy.sums.endings import ENDINGS
from offpolicy.support.errors import InputError

_OF_AUTO = (
    f"{RIGHT_PROBABILITIES} A list's length does not follow from its items. Of how slots affect "
    "one another, it assumes what its basis says."
)
_OUT_OF_REACH = {
    PSEUDO_INVERSE: f"is worked out for at most {MOST_CELLS} candidates times slots, and "
    f"{MOST_SETS:,} sets of candidates that can precede a slot: 22 candidates for 5 slots, 39 for "
    "4, or 133 for 3",
    POSITION_BASED: "needs rewards of one sign, to fit a factor to each slot",
}


def judged_lists(estimates: ListEstimates, origin: Provenance) -> tuple[Answer, Evaluation]:
    """The weights on which the headline rests are diagnosed as those of a one-step log."""
    options, sums = estimates.options, estimates.lists.sums
    shown = options.estimators or (AUTO, *_by_default(estimates))
    choice = _choice(estimates, shown[0])
    bands = {
        each.name: _band(estimates, each, choice if each is shown[0] else None) for each in shown
    }
    pooled = estimates.pooled(choice.weighting)
    requests = sums.as_logged[ENDINGS].episodes
    answer = Answer(
        replace(estimates.as_logged, sums=pooled, bands=bands),
        choice.band,
        WIS,
        estimates.allowance(choice.weighting),
        choice.basis,
        paired=(choice.band,) if choice.plain is None else (choice.band, choice.plain),
        choice=None,
        guarantee=None,
        stretch=monitoring_stretch(requests, options.level) if options.monitor else 1.0,
        leaning=choice.leaning,
    )
    doubts = (*origin.doubts, *choice.doubts, *estimates.reach_doubts(choice.weighting))
    origin = replace(origin, doubts=doubts, notes=(*origin.notes, *_notes(estimates)))
    plain = replace(options, estimators=shown, features=())
    result = judged(answer, one_step_case(pooled.totals), plain, origin)
    # A pooled request's return is none that was logged, so it is shown only if it may be at fault.
    is_sound = estimates.is_useful(choice.weighting) and choice.weighting != WHOLE_LIST
    influential = [] if is_sound else result.influential
    assumptions = {
        name: _OF_AUTO if name == AUTO.name else each for name, each in result.assumptions.items()
    }
    return answer, replace(
        result, steps=sums.slots, influential=influential, assumptions=assumptions
    )


def _by_default(estimates: ListEstimates) -> Iterator[Description]:
    """With one slot, all weightings are the same."""
    lists, options = estimates.lists, estimates.options
    weightings = [each for each in lists.sums.weighted if lists.has(each)]
    if lists.sums.longest <= 1:
        weightings = weightings[:1]
    has_model = lists.sums.expected.sums and (options.features or options.q is not None)
    for form in ("ordinary", "doubly robust") if has_model else ("ordinary",):
        yield from (e for e in LIST_ESTIMATORS if e.form == form and e.weighting in weightings)
    if has_model:
        yield LIST_MODEL


def _choice(estimates: ListEstimates, estimator: Description) -> ListChoice:
    if estimator is LIST_MODEL:
        return modelled.model_choice(estimates)
    if not isinstance(estimator, ListEstimator):
        return auto.choose(estimates)
    _check_has(estimates, estimator)
    bias, doubts = interplay.of_named(estimates, estimator.weighting)
    basis = estimator.assumption
    if estimator.form == "doubly robust" and modelled.has_leaked(estimates):
        doubts.append(Doubt(True, modelled.LEAK))
    if bias is not None:
        basis += " The headline's interval allows for what a test of that cannot exclude."
    band = estimates.named_band(estimator, bias)
    return ListChoice(band, estimator.weighting, basis, tuple(doubts))


def _band(estimates: ListEstimates, estimator: Description, known: ListChoice | None) -> Band:
    """A formula's own, with no allowance for its assumption."""
    if not isinstance(estimator, ListEstimator):
        return (known or _choice(estimates, estimator)).band
    _check_has(estimates, estimator)
    return estimates.named_band(estimator)


def _check_has(estimates: ListEstimates, estimator: ListEstimator) -> None:
    if not estimates.lists.has(estimator.weighting):
        reach = _OUT_OF_REACH[estimator.weighting]
        raise InputError(f"{estimator.name} {reach}. Use {WHOLE_LIST}, or the default estimator.")


def _notes(estimates: ListEstimates) -> Iterator[str]:
    sums, options = estimates.lists.sums, estimates.options
    if sums.outside is not None and sums.longest > 1:
        yield "The target fills as many slots as each request did."
    if sums.outside is not None and not sums.unshown and sums.longest > 1:
        yield "Every candidate in the log was shown, so the target only puts them in another order."
    if PSEUDO_INVERSE in sums.weighted and not estimates.lists.has(PSEUDO_INVERSE):
        yield f"{PSEUDO_INVERSE} {_OUT_OF_REACH[PSEUDO_INVERSE]}."
    if (size := estimates.fit.sampled_requests) is not None:
        yield f"The model is fitted to a sample of {size:,} requests."
    if options.features and options.automatic and estimates.fit.model is None:
        yield (
            "The features fit no rewards: that needs more requests, and either the candidates' "
            "scores or each slot's reward and slot_prob."
        )
