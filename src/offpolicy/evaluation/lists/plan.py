"""What is settled before the passes: the policies, and which estimators they and the log allow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from offpolicy.engines.parts import Parts
from offpolicy.estimators.catalog import AUTO
from offpolicy.estimators.direct import MODEL
from offpolicy.estimators.doubly_robust import DR
from offpolicy.estimators.estimator import Description
from offpolicy.estimators.importance import OIS, PDIS, WIS, WPDIS
from offpolicy.estimators.lists import LIST_ESTIMATORS, LIST_MODEL, ListEstimator, list_estimator
from offpolicy.evaluation.options import Options
from offpolicy.log.layout import Layout
from offpolicy.policies.lists.forms import DRAW, LIST, SLOT, ByScores, ListPolicy, parse
from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    POSITION_BASED,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)
from offpolicy.scoring.lists.weightings import WEIGHTINGS
from offpolicy.support.errors import InputError, listing

# A list is an episode whose steps are its slots, so these keep their formulas and their names.
_ALIKE = {
    OIS.name: list_estimator(WHOLE_LIST, "ordinary"),
    WIS.name: list_estimator(WHOLE_LIST, "weighted"),
    PDIS.name: list_estimator(CASCADE, "ordinary"),
    WPDIS.name: list_estimator(CASCADE, "weighted"),
    DR.name: list_estimator(WHOLE_LIST, "doubly robust"),
}


@dataclass(frozen=True)
class ListPlan:
    options: Options
    """With the estimators of lists in place of those that were named."""
    targets: Mapping[str, ListPolicy]
    behavior: ListPolicy
    notes: Mapping[str, tuple[str, ...]]
    weightings: Mapping[tuple[str, str], tuple[str, ...]]
    """Those to sum, for each target and metric."""

    @property
    def tests_slots(self) -> bool:
        """Whether the headline may rest on an assumption about the slots."""
        return _tests_slots(self.options)

    @property
    def needs_model(self) -> bool:
        """Whether an estimator that was asked for by name cannot do without it."""
        return any(map(_needs_model, self.options.estimators or ()))


def make_plan(
    parts: Parts, targets: Mapping[str, Any], behavior: Any, options: Options
) -> ListPlan:
    layout = parts.layout
    check_options(options, layout)
    # The model knows each item's slot. As a feature, it would only tell which were shown.
    placing = layout.columns_of("position", "shown")
    options = replace(options, features=tuple(n for n in options.features if n not in placing))
    if options.estimators is not None:
        options = replace(options, estimators=tuple(map(_for_lists, options.estimators)))
    logging, notes = parse(behavior, "behavior", parts)
    parsed = {name: parse(form, "target", parts) for name, form in targets.items()}
    weightings, metrics = {}, layout.roles["reward"]
    for name, (target, _) in parsed.items():
        _check_model(target, logging, options, layout)
        for metric in metrics if layout.named_rewards else metrics[:1]:
            obstacles = _obstacles(target, logging, metric in layout.outcomes)
            adds_up = layout.independent_slots or metric in layout.outcomes
            weightings[name, metric] = _wanted(obstacles, options, adds_up)
    return ListPlan(
        options,
        {name: target for name, (target, _) in parsed.items()},
        logging,
        {name: (*notes, *own) for name, (_, own) in parsed.items()},
        weightings,
    )


def check_options(options: Options, layout: Layout) -> None:
    unfit = {
        "--gamma": options.gamma != 1,
        "--guaranteed": options.guaranteed,
        "--bandwidth": options.bandwidth is not None,
        "--items": options.items is not None,
        "--mean-range": options.mean_range is not None,
        "an item's group or features": bool(layout.columns_of("item_group", "item_features")),
    }
    for what in (what for what, is_used in unfit.items() if is_used):
        layout.refuse_lists(what)


def _for_lists(named: Description) -> Description:
    if named is AUTO or isinstance(named, ListEstimator):
        return named
    if named.name == MODEL.name:
        return LIST_MODEL
    if named.name not in _ALIKE:
        names = [AUTO.name, MODEL.name, *(each.name for each in LIST_ESTIMATORS)]
        raise InputError(f"{named.name} is not for lists. Theirs are: {', '.join(names)}.")
    return replace(_ALIKE[named.name], name=named.name)


def _needs_model(each: Description) -> bool:
    return each is LIST_MODEL or (isinstance(each, ListEstimator) and each.form == "doubly robust")


def _tests_slots(options: Options) -> bool:
    headline = options.headline
    is_free = isinstance(headline, ListEstimator) and headline.weighting == WHOLE_LIST
    return options.automatic or not is_free


def can_model(target: ListPolicy, behavior: ListPolicy, is_outcome: bool) -> bool:
    """A model needs the target's lists, or else weights that show what each of its slots holds."""
    return isinstance(target, ByScores) or (
        SLOT in target.kinds & behavior.kinds and not is_outcome
    )


def _check_model(
    target: ListPolicy, behavior: ListPolicy, options: Options, layout: Layout
) -> None:
    if options.q is not None:
        if not isinstance(options.q, str) or not isinstance(target, ByScores):
            raise InputError(
                "In a log of lists, q names a column with each candidate's predicted reward, and "
                "the target must go by scores."
            )
        if layout.find(options.q) is None:
            raise layout.missing(f"column {options.q!r} for q", "Check its spelling.")
    for each in filter(_needs_model, options.estimators or ()):
        if not options.features and options.q is None:
            raise InputError(
                f"{each.name} needs a model of the rewards. Name the candidates' features with "
                "--features, or pass q= a column with each one's predicted reward."
            )
        if not can_model(target, behavior, bool(layout.outcomes)):
            raise InputError(
                f"{each.name} needs to know what the target would show: from a row and a score for "
                f"each candidate, or from a reward, {SLOT} and target_{SLOT} for each slot."
            )


def _obstacles(target: ListPolicy, behavior: ListPolicy, is_outcome: bool) -> dict[str, str]:
    """For each weighting that cannot be had, what it needs."""
    both = target.kinds & behavior.kinds
    found = {}
    if not all(each.kinds & {DRAW, LIST} for each in (target, behavior)):
        found[WHOLE_LIST] = f"each policy's {LIST} or {DRAW}"
    if DRAW not in both:
        found[CASCADE] = f"{DRAW} and target_{DRAW}"
    if SLOT not in both:
        found[PER_SLOT] = found[PSEUDO_INVERSE] = f"{SLOT} and target_{SLOT}"
    if not (isinstance(target, ByScores) and isinstance(behavior, ByScores)):
        found[POSITION_BASED] = "a row for each candidate, and both policies by their scores"
    if is_outcome:
        found |= dict.fromkeys((CASCADE, PER_SLOT, POSITION_BASED), "a reward for each slot")
    if found.keys() >= WEIGHTINGS.keys():
        raise InputError(
            f"The behavior policy gives {listing(sorted(behavior.kinds))}, and the target "
            f"{listing(sorted(target.kinds))}. A ratio needs the same kind from both."
        )
    return found


def _wanted(obstacles: Mapping[str, str], options: Options, adds_up: bool) -> tuple[str, ...]:
    """Those that were named, and those by which the headline is chosen or tested."""
    possible = [each for each in WEIGHTINGS if each not in obstacles]
    wanted = {WHOLE_LIST}
    for each in options.estimators or ():
        if isinstance(each, ListEstimator):
            if each.weighting in obstacles:
                raise InputError(
                    f"{each.name} needs {obstacles[each.weighting]}. This log and target allow "
                    f"{', '.join(possible)}."
                )
            wanted.add(each.weighting)
    if _tests_slots(options) or LIST_MODEL in (options.estimators or ()):
        wanted.add(PER_SLOT if PER_SLOT in possible else PSEUDO_INVERSE)
    if options.automatic:
        wanted |= (
            {CASCADE, POSITION_BASED, PSEUDO_INVERSE} if adds_up else {CASCADE, POSITION_BASED}
        )
    return tuple(each for each in possible if each in wanted)
