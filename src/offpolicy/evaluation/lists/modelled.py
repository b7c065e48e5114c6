"""The list model's own answer, and what speaks against it. Constants are as in `interplay`."""

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.lists import LIST_MODEL
from offpolicy.evaluation.leaning import Leaning
from offpolicy.evaluation.lists.estimates import ListChoice, ListEstimates
from offpolicy.evaluation.lists.interplay import EVIDENCE, Interplay
from offpolicy.kernels.lists.moves import BY_APPEAL
from offpolicy.models.lists.neighbors import ALL, OWN
from offpolicy.scoring.lists.names import WHOLE_LIST
from offpolicy.support.arrays import divide

# Standard deviations of the model's error: as a share of what it puts down to the other slots, and
# of the lift, if it explains nothing of what the tests find.
_MODEL_SHARE, _REFUTED_SHARE = 0.1, 0.8
# With no test, this share of a model's lift is as doubtful as what sampling adds to it.
_EXPLAINED_SHARE = 0.3
# A model that leaves more than this share of the tests' evidence is of no use.
_MOST_LEFT = 0.5
# From the first many standard errors, no interval uses the model. From the second, nothing does.
_SUSPECT_ERRORS, _LEAK_ERRORS = 2.0, 4.2

LEAK = (
    "The model does not fit the weights, so the default sets it aside. Either a feature "
    "was recorded after the list was shown, or the target favors candidates that the behavior all "
    "but never shows."
)
_IS_A_MODEL = Doubt(
    False,
    "This rests on a model of how slots affect one another, which the log can test only in part. "
    "Confirm it with a target nearer to the behavior policy, or in a live trial.",
)


def has_leaked(estimates: ListEstimates) -> bool:
    return _leak_errors(estimates) > _LEAK_ERRORS


def is_suspect(estimates: ListEstimates) -> bool:
    return _leak_errors(estimates) > _SUSPECT_ERRORS


def _leak_errors(estimates: ListEstimates) -> float:
    """Predictions from what was known before must behave as independent slots' rewards do.

    They do not go with what chance put in other slots, and weights give their mean for the target.
    """
    lists, slots, tests = estimates.lists, estimates.slot_weighting, []
    if lists.has_moves(BY_APPEAL):
        tests.append(lists.moved(BY_APPEAL, False) - lists.moved(BY_APPEAL, False, OWN))
    if slots is not None and estimates.is_useful(slots) and not estimates.lacks_support(slots):
        tests.append(lists.direct(OWN) + lists.normalized(slots, OWN) - lists.normalized(slots))
    return max((abs(estimates.errors(each)) for each in tests), default=0.0)


def model_choice(estimates: ListEstimates) -> ListChoice:
    """At the model's value, with the interval that its residuals leave."""
    lists, slots = estimates.lists, estimates.slot_weighting
    direct, doubts = lists.direct(ALL), [_IS_A_MODEL]
    basis = f"This relies on {LIST_MODEL.title}, corrected by sampling."
    series = direct + lists.normalized(slots or WHOLE_LIST, ALL)
    if slots is not None:
        left, logged = Interplay(estimates, slots, ALL), float(lists.logged()[0])
        lift = abs(series[0] - direct[0]) + _EXPLAINED_SHARE * abs(direct[0] - logged)
        of_neighbors = float(direct[0] - lists.direct(OWN)[0])
        series = series + left.bias(lift) + lists.noise("model", _MODEL_SHARE * of_neighbors)
        if left.errors > EVIDENCE.doubtful:
            share = min(float(divide(left.errors, Interplay(estimates, slots).errors)), 1.0)
            size = abs(lists.normalized(slots)[0] - logged)
            series += lists.noise("refuted", _REFUTED_SHARE * share * size)
            reason = (
                f"Slots affect one another in a way that the model misses ({left.errors:.1f} "
                "standard errors). Add features that say how attractive, or how alike, items are."
            )
            doubts.append(Doubt(share > _MOST_LEFT and left.errors > EVIDENCE.grave, reason))
    if has_leaked(estimates):
        doubts.append(Doubt(True, LEAK))
    band = estimates.band(series, slots or WHOLE_LIST).moved_to(float(direct[0]))
    return ListChoice(band, slots or WHOLE_LIST, basis, tuple(doubts))


def model_leaning(estimates: ListEstimates) -> Leaning:
    """For an answer whose value is the model's, and whose interval is not."""
    choice = model_choice(estimates)
    reasons = [doubt.reason for doubt in choice.doubts if doubt is not _IS_A_MODEL]
    thin = estimates.allowance(choice.weighting).unsupported or 0.0
    value = float(estimates.lists.direct(ALL)[0])
    return Leaning("fitted", value, choice.band, LIST_MODEL.assumption, 1.0, "", reasons, thin)
