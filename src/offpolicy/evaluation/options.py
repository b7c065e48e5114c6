"""What is asked of a log, checked before any of it is read."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from offpolicy.estimators.catalog import AUTO, described
from offpolicy.estimators.direct import MODEL, TABLE
from offpolicy.estimators.estimator import Description, Estimator
from offpolicy.estimators.fitted_q import FITTED
from offpolicy.sums.returns import Interval
from offpolicy.support.errors import InputError
from offpolicy.support.numbers import checked_gamma, checked_level, checked_range, checked_seed


@dataclass(frozen=True)
class Options:
    gamma: float
    estimators: tuple[Description, ...] | None
    """None for the default: `auto`, the classic four, and whatever `auto` could use."""
    level: float
    seed: int
    return_range: Interval | None
    guaranteed: bool
    by: str | None
    features: tuple[str, ...]
    learner: Any
    q: Any
    mean_range: Interval | None
    monitor: bool
    estimated_propensities: bool
    bandwidth: float | None = None
    items: Any = None

    @staticmethod
    def checked(
        *,
        gamma: float = 1.0,
        estimators: str | Sequence[str] | None = None,
        level: float = 0.95,
        seed: int = 0,
        return_range: Sequence[float] | None = None,
        guaranteed: bool = False,
        by: str | None = None,
        features: str | Sequence[str] | None = None,
        learner: Any = None,
        q: Any = None,
        mean_range: Sequence[float] | None = None,
        monitor: bool = False,
        estimated_propensities: bool = False,
        bandwidth: float | None = None,
        items: Any = None,
    ) -> "Options":
        if guaranteed and return_range is None:
            raise InputError(
                "--guaranteed needs --return-range LOW HIGH: no log can prove a range."
            )
        if guaranteed and estimated_propensities:
            raise InputError("No bound is guaranteed when the behavior policy is an estimate.")
        if learner is not None and features is None:
            raise InputError("A learner needs features: name their columns with features=[...].")
        if learner is not None and (isinstance(learner, type) or not hasattr(learner, "fit")):
            raise InputError("A learner is an object with fit and predict, such as Ridge().")
        names = () if features is None else _names(features)
        return Options(
            checked_gamma(gamma),
            None if estimators is None else _estimators(estimators, bool(names)),
            checked_level(level),
            checked_seed(seed),
            checked_range(return_range),
            guaranteed,
            by,
            names,
            learner,
            q,
            checked_range(mean_range, "mean"),
            bool(monitor),
            bool(estimated_propensities),
            None if bandwidth is None else _bandwidth(bandwidth),
            items,
        )

    @property
    def headline(self) -> Description:
        return self.estimators[0] if self.estimators else AUTO

    @property
    def automatic(self) -> bool:
        """Whether `auto` is to be computed."""
        return self.estimators is None or AUTO in self.estimators

    @property
    def named(self) -> tuple[Estimator, ...]:
        """The estimators that were asked for by name, `auto` aside."""
        return tuple(each for each in self.estimators or () if isinstance(each, Estimator))

    @property
    def requires_q(self) -> bool:
        return any(each.uses_q for each in self.named)

    @property
    def tabular(self) -> Estimator:
        """The estimator that is the tabular model's value."""
        return TABLE if self.features else MODEL

    @property
    def requires_fit(self) -> bool:
        """Whether an estimator that was asked for by name needs Q fitted to the features."""
        needs_q = self.requires_q and self.q is None
        return bool(self.features) and (needs_q or any(each.uses_features for each in self.named))

    @property
    def needs_whole_log(self) -> str | None:
        """An option in use that cannot work on a log in parts."""
        options = {
            "--guaranteed": self.guaranteed,
            "q=": self.q is not None,
        }
        return next((name for name, used in options.items() if used), None)


def _bandwidth(given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) < math.inf:
        raise InputError(
            f"The bandwidth is a number above 0, in the action's units; not {str(given)[:60]!r}. "
            "Leave it out to have it chosen from the log."
        )
    return float(given)


def _estimators(names: str | Sequence[str], has_features: bool) -> tuple[Description, ...]:
    found = [described(name) for name in _names(names) or [""]]
    found = [FITTED if has_features and each is MODEL else each for each in found]
    return tuple({each.name: each for each in found}.values())


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = str(names).split(",")
    return tuple(dict.fromkeys(str(name).strip() for name in names))
