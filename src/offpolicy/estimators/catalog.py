"""The table of all estimators. A new one needs a line in ESTIMATORS, and nothing else outside."""

from collections.abc import Sequence
from typing import TypeVar

from offpolicy.estimators import (
    direct,
    discounting,
    doubly_robust,
    fitted_q,
    importance,
    marginalized,
)
from offpolicy.estimators.estimator import RIGHT_PROBABILITIES, Description
from offpolicy.estimators.item_groups import OVER_GROUPS
from offpolicy.estimators.lists import LIST_ESTIMATORS
from offpolicy.support.errors import InputError

Described = TypeVar("Described", bound=Description)

ESTIMATORS = [
    importance.OIS,
    importance.WIS,
    importance.PDIS,
    importance.WPDIS,
    discounting.DISCOUNTED_OIS,
    discounting.DISCOUNTED_WIS,
    direct.MODEL,
    doubly_robust.DR,
    doubly_robust.WDR,
    marginalized.MIS,
]

# It chooses among the others once they have intervals, in `evaluation.auto`.
AUTO = Description(
    name="auto",
    title="chosen for this log",
    assumption=f"{RIGHT_PROBABILITIES} It takes rewards as settled step by step, and leans on a "
    "model, only as far as the log bears those out.",
)
CLASSIC = (importance.OIS, importance.WIS, importance.PDIS, importance.WPDIS)
# `auto` has these computed too, wherever the log and the target allow.
AUTO_MAY_USE = (direct.MODEL, doubly_robust.DR, doubly_robust.WDR)
AUTO_MAY_USE_WITH_FEATURES = (fitted_q.FITTED, doubly_robust.DR, doubly_robust.WDR, direct.TABLE)


def descriptions() -> list[Description]:
    return [AUTO, *ESTIMATORS]


def described(name: object) -> Description:
    return one_named(name, [*descriptions(), *OVER_GROUPS, *LIST_ESTIMATORS])


def one_named(name: object, among: Sequence[Described]) -> Described:
    """By any of its names, in any letter case."""
    wanted = str(name).strip().lower()
    for each in among:
        if wanted in (each.name, *each.other_names):
            return each
    known = ", ".join(map(_with_other_names, among))
    raise InputError(f"The estimators are {known}; not {str(name)[:60]!r}.")


def _with_other_names(each: Description) -> str:
    return f"{each.name} ({', '.join(each.other_names)})" if each.other_names else each.name
