"""The frozen results of `evaluate` and `compare`. Fields with repr=False stay out of the JSON."""

from dataclasses import dataclass, field
from typing import Any

from offpolicy.estimators.diagnostics import Diagnostics
from offpolicy.estimators.influence import Influential
from offpolicy.estimators.intervals import Interval
from offpolicy.estimators.verdict import Verdict
from offpolicy.evaluation.display import Reportable
from offpolicy.log.log import Log
from offpolicy.policies.scores import Policy

Label = int | str


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: Interval


@dataclass(frozen=True)
class Inputs:
    """What an evaluation was made from, for plots. It does not survive pickling."""

    log: Log
    target: Policy
    behavior: Policy
    reward: str

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True, repr=False)
class Evaluation(Reportable):
    """What the target would have earned, and whether to trust that."""

    value: float | None
    """None where the log holds nothing that the target would do."""
    interval: Interval
    estimator: str
    verdict: Verdict
    reasons: list[str]
    """Why the verdict is not "reliable", each with what to do next."""
    episodes: int
    steps: int
    gamma: float
    level: float
    estimates: dict[str, Estimate]
    """The textbook formulas, unaltered."""
    diagnostics: Diagnostics
    logged: Estimate
    """What the behavior policy earned."""
    lift: Estimate
    """Target minus logged, paired."""
    basis: str
    """What the headline relies on."""
    assumptions: dict[str, str]
    """What each estimate assumes."""
    notes: list[str]
    """How the log and the policies were understood."""
    influential: list[Influential]
    return_range: Interval
    """Where an unseen episode's return is taken to lie."""
    guaranteed: bool
    time_limit: int | None
    unfinished: int
    skipped: int
    sensitivity: float | None
    """With estimated behavior: the factor by which weights must be off to overturn the lift."""
    run: dict[str, Any]
    """What is needed to repeat this: the version, files, policies and options."""
    metrics: dict[str, "Evaluation"] = field(default_factory=dict)
    """The same for each reward column, where there are several."""
    segments: dict[Label, "Evaluation"] = field(default_factory=dict)
    inputs: Inputs | None = field(default=None, repr=False, compare=False)
    """None for a log that was streamed."""


@dataclass(frozen=True)
class Difference:
    """`better` minus `worse`. The intervals of all pairs hold together at the stated level."""

    better: str
    worse: str
    value: float | None
    interval: Interval
    told_apart: bool


@dataclass(frozen=True, repr=False)
class Comparison(Reportable):
    """Several targets judged on one log. `comparison["a"]` is one target's evaluation."""

    ranking: list[str]
    """Best first; targets without a value come last."""
    statement: str
    differences: list[Difference]
    level: float
    results: dict[str, Evaluation]
    metrics: dict[str, "Comparison"] = field(default_factory=dict)
    segments: dict[Label, "Comparison"] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Evaluation:
        return self.results[name]
