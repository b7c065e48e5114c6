"""The default answer for lists.

Its interval rests on the weakest assumption under which enough requests stand for the target. Its
value starts from the steadiest estimate, and moves toward each sounder one as far as they differ
beyond chance. The constants were set on the study's design worlds.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.diagnostics.verdict import ESS, Doubt
from offpolicy.estimators.list_formulas import Series
from offpolicy.estimators.lists import LIST_MODEL, list_estimator
from offpolicy.evaluation.leaning import Leaning
from offpolicy.evaluation.lists.estimates import ListEstimates
from offpolicy.evaluation.lists.interplay import ASSUMED, EVIDENCE, Interplay
from offpolicy.intervals.band import Band
from offpolicy.intervals.differences import dissimilarity
from offpolicy.models.lists.model import ListModel
from offpolicy.models.lists.neighbors import ALL, OWN
from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)
from offpolicy.sums.lists import ONES, REWARD, SQUARES
from offpolicy.support.arrays import divide

# A correction counts from this many squared standard errors, and more for each factor of e by which
# it is noisier than weights for single slots are: chance would cost more there.
_LEAST_SQUARE, _SQUARE_PER_FACTOR = 4.0, 4.0
# Where nothing speaks against those weights, at least this share of their correction counts. A
# model's bias is often too small to show, and yet as large as their error.
_LEAST_SHARE = 0.5
# The standard deviation of a model's error, as a share of what it puts down to the other slots.
_MODEL_SHARE = 0.1
# With no test, this share of a model's lift is as doubtful as what sampling adds to it.
_EXPLAINED_SHARE = 0.3
# Slots that earn less than this share of the reward need no weights of their own.
_NEGLIGIBLE_SHARE = 0.03
# A model that is this many standard errors from sampling, though corrected by it, saw the rewards.
_LEAK_ERRORS = 4.5

LEAK = (
    "The model tells shown candidates from the rest, so it has seen the rewards, and the default "
    "sets it aside. Drop any feature that was recorded after the list was shown."
)


@dataclass(frozen=True)
class ListChoice:
    band: Band
    weighting: str
    """That on which the interval rests, and by which it is judged."""
    basis: str
    doubts: tuple[Doubt, ...] = ()
    plain: Band | None = None
    """Without a model, which pairs best with the logged value and with similar targets."""
    leaning: Leaning | None = None


def choose(estimates: ListEstimates) -> ListChoice:
    lists = estimates.lists
    slots = slot_weighting(estimates)
    has_model = bool(lists.sums.expected.sums) and not has_leaked(estimates)
    if slots is None or _needs_no_assumption(estimates):
        choice = _by_whole_lists(estimates, has_model, slots)
    else:
        choice = _by_assumption(estimates, has_model, slots)
    if not lists.sums.expected.sums or has_model:
        return choice
    return replace(choice, doubts=(*choice.doubts, Doubt(False, LEAK)))


def slot_weighting(estimates: ListEstimates) -> str | None:
    """The one that takes a slot at a time."""
    return next((each for each in (PER_SLOT, PSEUDO_INVERSE) if estimates.lists.has(each)), None)


def has_leaked(estimates: ListEstimates) -> bool:
    """A model of the candidates, weighted as rewards are, must give its own mean for the target."""
    lists, slots = estimates.lists, slot_weighting(estimates)
    if slots is None or not estimates.is_useful(slots):
        return False
    if estimates.allowance(slots).unsupported or estimates.pooled(slots).bootstrap.unseen.missing:
        return False
    gap = lists.direct(OWN) + lists.normalized(slots, OWN) - lists.normalized(slots)
    return abs(estimates.errors(gap)) > _LEAK_ERRORS


def _needs_no_assumption(estimates: ListEstimates) -> bool:
    if not estimates.lists.has(WHOLE_LIST):
        return False
    if estimates.lists.sums.longest <= 1 or estimates.is_useful(WHOLE_LIST):
        return True
    return estimates.has_weight(WHOLE_LIST) and not dissimilarity(estimates.episodes(WHOLE_LIST))


def _by_whole_lists(estimates: ListEstimates, has_model: bool, slots: str | None) -> ListChoice:
    lists = estimates.lists
    series = lists.normalized(WHOLE_LIST)
    band = plain = estimates.band(series, WHOLE_LIST)
    title = list_estimator(WHOLE_LIST, "weighted").title
    if band.value is not None and not dissimilarity(estimates.episodes(WHOLE_LIST)):
        return ListChoice(band, WHOLE_LIST, "The target weighs every logged list alike.")
    if has_model:
        robust = lists.direct(ALL) + lists.normalized(WHOLE_LIST, ALL)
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
    leaning = None
    if has_model and (slots is not None or not estimates.has_weight(WHOLE_LIST)):
        by_model = model_choice(estimates)
        reasons = [doubt.reason for doubt in by_model.doubts if doubt.grave]
        thin = estimates.allowance(by_model.weighting).unsupported or 0.0
        value = float(lists.direct(ALL)[0])
        leaning = Leaning(
            "fitted", value, by_model.band, LIST_MODEL.assumption, 1.0, "", reasons, thin
        )
    return ListChoice(band, WHOLE_LIST, basis, plain=plain, leaning=leaning)


def _by_assumption(estimates: ListEstimates, has_model: bool, slots: str) -> ListChoice:
    lists = estimates.lists
    steady = _steady(estimates, has_model, slots)
    assert steady is not None
    weighting = slots
    if _reaches_every_slot(estimates):
        weighting = CASCADE if Interplay(estimates, CASCADE).is_borne_out else slots
    interplay = Interplay(estimates, weighting)
    if has_model and (_slots_interact(estimates, interplay) or not interplay.is_tested):
        choice = model_choice(estimates)
        finding = f"{interplay.finding} " if interplay.is_found else ""
        basis = f"{_why(estimates)}. {finding}{choice.basis}"
        return replace(choice, band=_at(choice.band, steady), basis=basis)
    series = lists.normalized(weighting)
    if has_model and weighting == slots:
        series = lists.direct(OWN) + lists.normalized(slots, OWN)
    band = estimates.band(series + interplay.bias(float(series[0] - lists.logged()[0])), weighting)
    basis = f"{_why(estimates)}, so this assumes that {ASSUMED[weighting]}"
    if interplay.is_borne_out:
        basis += (
            ". A test finds no sign against that, and the interval allows for what it may miss."
        )
    else:
        basis += ", but for what each does to another by itself." if interplay.is_found else "."
    doubts = tuple(interplay.doubts(is_corrected=True))
    return ListChoice(_at(band, steady), weighting, basis, doubts)


def _why(estimates: ListEstimates) -> str:
    if estimates.lists.has(WHOLE_LIST):
        return "Too few whole lists match the target"
    return "The log has no probabilities of whole lists"


def _reaches_every_slot(estimates: ListEstimates) -> bool:
    """Whether cascade weights are useful in each slot that earns. Pooled, the first hide that."""
    lists = estimates.lists
    if not lists.has(CASCADE):
        return False
    streams, sizes = lists.weighted(CASCADE).streams, np.abs(lists.sums.plain[REWARD]).sum(axis=0)
    ess = divide(streams[ONES].sum(axis=0) ** 2, streams[SQUARES].sum(axis=0))
    return bool(sizes[ess < ESS.doubtful].sum() < _NEGLIGIBLE_SHARE * sizes.sum())


def model_choice(estimates: ListEstimates) -> ListChoice:
    """At the model's value, with the interval that its residuals leave."""
    lists, slots = estimates.lists, slot_weighting(estimates)
    direct = lists.direct(ALL)
    of_neighbors = float(direct[0] - lists.direct(OWN)[0])
    doubts = [
        Doubt(
            False,
            "This rests on a model of how slots affect one another, which the log can test only in "
            "part. Confirm it with a target nearer to the behavior policy, or in a live trial.",
        )
    ]
    basis = f"This relies on {LIST_MODEL.title}, corrected by sampling."
    if slots is None:
        band = estimates.band(direct + lists.normalized(WHOLE_LIST, ALL), WHOLE_LIST)
        return ListChoice(band.moved_to(float(direct[0])), WHOLE_LIST, basis, tuple(doubts))
    left = Interplay(estimates, slots, ALL)
    series = (
        direct + lists.normalized(slots, ALL) + lists.noise("model", _MODEL_SHARE * of_neighbors)
    )
    unexplained, explained = abs(series[0] - direct[0]), abs(direct[0] - lists.logged()[0])
    series += left.bias(float(unexplained + _EXPLAINED_SHARE * explained))
    if left.errors > EVIDENCE.doubtful:
        reason = (
            f"Slots affect one another in a way that the model misses ({left.errors:.1f} standard "
            "errors). Add features that say how attractive, or how alike, the items are."
        )
        doubts.append(Doubt(False, reason))
    if has_leaked(estimates):
        doubts.append(Doubt(True, LEAK))
    band = estimates.band(series, slots).moved_to(float(direct[0]))
    return ListChoice(band, slots, basis, tuple(doubts))


def _steady(estimates: ListEstimates, has_model: bool, slots: str | None) -> Series | None:
    """The best estimate that does without whole lists."""
    lists = estimates.lists
    if slots is None:
        return lists.direct(ALL) if has_model else None
    if not has_model:
        sampled, interplay = lists.normalized(slots), Interplay(estimates, slots)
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
    slots = slot_weighting(estimates) or WHOLE_LIST
    times = divide(correction[1:].std(), estimates.lists.normalized(slots)[1:].std())
    least = _LEAST_SQUARE + _SQUARE_PER_FACTOR * math.log(max(float(times), 1.0))
    share = 1 - least / max(estimates.errors(correction) ** 2, least)
    return steady + (least_share + (1 - least_share) * share) * correction


def _at(band: Band, series: Series) -> Band:
    """Where nothing stands for the target, there is no value."""
    return band if band.value is None else band.moved_to(float(series[0]))
