"""The default answer for lists.

Its interval rests on the weakest assumption under which enough requests stand for the target. Its
value starts from the steadiest estimate, and moves toward each sounder one as far as they differ
beyond chance. The constants were set on the study's design worlds.
"""

import math
from dataclasses import replace

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.list_formulas import Series
from offpolicy.estimators.lists import list_estimator
from offpolicy.evaluation.lists.estimates import ListChoice, ListEstimates
from offpolicy.evaluation.lists.interplay import ASSUMED, EVIDENCE, Interplay
from offpolicy.evaluation.lists.modelled import (
    LEAK,
    has_leaked,
    is_suspect,
    model_choice,
    model_leaning,
)
from offpolicy.intervals.band import Band
from offpolicy.intervals.differences import dissimilarity
from offpolicy.models.lists.model import ListModel
from offpolicy.models.lists.neighbors import ALL, OWN
from offpolicy.scoring.lists.names import CASCADE, PER_SLOT, WHOLE_LIST
from offpolicy.support.arrays import divide

# A correction counts from this many squared standard errors, and more for each factor of e by which
# it is noisier than weights for single slots are: chance would cost more there.
_LEAST_SQUARE, _SQUARE_PER_FACTOR = 4.0, 4.0
# Where nothing speaks against those weights, at least this share of their correction counts. A
# model's bias is often too small to show, and yet as large as their error.
_LEAST_SHARE = 0.5


def choose(estimates: ListEstimates) -> ListChoice:
    is_fitted, slots = bool(estimates.lists.sums.expected.sums), estimates.slot_weighting
    has_model = is_fitted and not has_leaked(estimates)
    if slots is None or _needs_no_assumption(estimates):
        choice = _assuming_nothing(estimates, has_model, slots)
    else:
        choice = _by_assumption(estimates, has_model, slots)
    if is_fitted and not has_model:
        return replace(choice, doubts=(*choice.doubts, Doubt(False, LEAK)))
    return choice


def _needs_no_assumption(estimates: ListEstimates) -> bool:
    if not estimates.lists.has(WHOLE_LIST):
        return False
    if estimates.lists.sums.longest <= 1 or estimates.is_useful(WHOLE_LIST):
        return True
    return estimates.has_weight(WHOLE_LIST) and not dissimilarity(estimates.episodes(WHOLE_LIST))


def _assuming_nothing(estimates: ListEstimates, has_model: bool, slots: str | None) -> ListChoice:
    lists = estimates.lists
    series = lists.steadied(WHOLE_LIST)
    band = plain = estimates.band(series, WHOLE_LIST)
    title = list_estimator(WHOLE_LIST, "weighted").title
    if band.value is not None and not dissimilarity(estimates.episodes(WHOLE_LIST)):
        return ListChoice(band, WHOLE_LIST, "The target weighs every logged list alike.")
    if has_model and not is_suspect(estimates):
        robust = lists.direct(ALL) + lists.steadied(WHOLE_LIST, ALL)
        if robust[1:].std() < series[1:].std():
            series, band = robust, estimates.band(robust, WHOLE_LIST)
            title = list_estimator(WHOLE_LIST, "doubly robust").title
    basis = f"The interval is from {title}, and assumes nothing about how slots interact."
    steady = _steady(estimates, has_model, slots)
    if steady is None or (band.value is not None and steady[1:].std() >= series[1:].std() > 0):
        return ListChoice(band, WHOLE_LIST, basis, plain=plain)
    if estimates.is_useful(WHOLE_LIST):
        steady = _corrected(estimates, steady, series - steady)
    low, high = band.interval(estimates.options.level)
    band = band.moved_to(min(max(float(steady[0]), low), high))
    source = "a model of the list" if has_model else "weights for single slots"
    basis += f" The value leans on {source}, as far as the log bears that out."
    shows_model = has_model and (slots is not None or not estimates.has_weight(WHOLE_LIST))
    leaning = model_leaning(estimates) if shows_model else None
    return ListChoice(band, WHOLE_LIST, basis, plain=plain, leaning=leaning)


def _by_assumption(estimates: ListEstimates, has_model: bool, slots: str) -> ListChoice:
    lists = estimates.lists
    steady = _steady(estimates, has_model, slots)
    assert steady is not None
    weighting = slots
    if estimates.is_useful(CASCADE):
        weighting = CASCADE if Interplay(estimates, CASCADE).is_borne_out else slots
    interplay = Interplay(estimates, weighting)
    if has_model and (_slots_interact(estimates, interplay) or not interplay.is_tested):
        return _by_model(estimates, interplay, steady)
    series = lists.steadied(weighting)
    if has_model and weighting == slots and not is_suspect(estimates):
        series = lists.direct(OWN) + lists.normalized(slots, OWN)
    band = estimates.band(series + interplay.bias(float(series[0] - lists.logged()[0])), weighting)
    basis = f"{_why(estimates)}, so this assumes that {ASSUMED[weighting]}"
    if interplay.is_borne_out:
        basis += ". Tests that change one item at a time find no sign against that."
    else:
        basis += ", but for what each does to another by itself." if interplay.is_found else "."
    doubts = tuple(interplay.doubts(is_corrected=True))
    return ListChoice(_at(band, steady), weighting, basis, doubts)


def _by_model(estimates: ListEstimates, interplay: Interplay, steady: Series) -> ListChoice:
    choice = model_choice(estimates)
    finding = f"{interplay.finding} " if interplay.is_found else ""
    refutations = tuple(doubt for doubt in choice.doubts if doubt.grave)
    if not refutations or not estimates.lists.has(WHOLE_LIST):
        basis = f"{_why(estimates)}. {finding}{choice.basis}"
        return replace(choice, band=_at(choice.band, steady), basis=basis)
    band = estimates.band(estimates.lists.steadied(WHOLE_LIST), WHOLE_LIST)
    basis = f"{finding}The log bears out no assumption, so the interval is from whole lists."
    return ListChoice(band.moved_to(float(steady[0])), WHOLE_LIST, basis, refutations)


def _why(estimates: ListEstimates) -> str:
    if estimates.lists.has(WHOLE_LIST):
        return "Too few whole lists match the target"
    return "The log has no probabilities of whole lists"


def _steady(estimates: ListEstimates, has_model: bool, slots: str | None) -> Series | None:
    """The best estimate that does without whole lists."""
    lists = estimates.lists
    if slots is None:
        return lists.direct(ALL) if has_model else None
    if not has_model:
        sampled, interplay = lists.steadied(slots), Interplay(estimates, slots)
        if interplay.is_found:
            return sampled + interplay.effect
        return _corrected(estimates, sampled, interplay.effect)
    is_sound = slots == PER_SLOT and not _slots_interact(estimates, Interplay(estimates, slots))
    least_share = _LEAST_SHARE if is_sound and estimates.is_useful(slots) else 0.0
    steady = _corrected(estimates, lists.direct(ALL), lists.normalized(slots, ALL), least_share)
    return _corrected(estimates, steady, Interplay(estimates, slots, ALL).effect)


def _slots_interact(estimates: ListEstimates, interplay: Interplay) -> bool:
    model = estimates.fit.model
    is_seen = isinstance(model, ListModel) and model.neighbors_errors > EVIDENCE.grave
    return is_seen or interplay.is_found


def _corrected(
    estimates: ListEstimates, steady: Series, correction: Series, least_share: float = 0.0
) -> Series:
    """By the positive part of James and Stein's factor."""
    slots = estimates.slot_weighting or WHOLE_LIST
    times = divide(correction[1:].std(), estimates.lists.normalized(slots)[1:].std())
    least = _LEAST_SQUARE + _SQUARE_PER_FACTOR * math.log(max(float(times), 1.0))
    share = 1 - least / max(estimates.errors(correction) ** 2, least)
    return steady + (least_share + (1 - least_share) * share) * correction


def _at(band: Band, series: Series) -> Band:
    """Where nothing stands for the target, there is no value."""
    low, high = band.possible
    return band if band.value is None else band.moved_to(min(max(float(series[0]), low), high))
