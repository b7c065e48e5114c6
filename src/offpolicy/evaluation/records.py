"""What a run found, as plain frozen records. Fields with repr=False stay out of the JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from offpolicy.diagnostics.influence import Influential
from offpolicy.diagnostics.verdict import Doubt, Verdict
from offpolicy.diagnostics.weights import Diagnostics
from offpolicy.log.log import Log
from offpolicy.policies.propensities import Policy
from offpolicy.sums.returns import Interval

Label = int | str
ModelKind = Literal["tabular", "fitted", "item"]

# Among the columns that a policy read: it is a function, and was given them all.
ANY_COLUMN = "*"


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: Interval


@dataclass(frozen=True)
class ModelAnswer:
    """What a model says by itself. Unlike the default interval, this holds only if it is right."""

    kind: ModelKind
    value: float | None
    interval: Interval
    """It allows for the error of fitting, and for how far several models disagree."""
    lift: Estimate
    assumption: str
    judgement: Literal["plausible", "doubtful"]
    """Never "reliable": no log can prove the assumption."""
    reasons: list[str]
    """Why it is doubtful."""
    share: float
    """How far the headline leans on it, from 0 to 1."""
    thin: float
    """The share of the target's decisions that few logged rows, or none, are like."""
    members: dict[str, float]
    """The value by each of the models that were fitted to features."""


@dataclass(frozen=True)
class ItemWeights:
    """The weights over groups of items, and the tests of what they assume."""

    groups: int
    exact: bool
    """Both policies gave every item's probability, and every item's group is known."""
    ess: float
    """Their effective sample size. That of items' own weights is among the diagnostics."""
    unknown: float | None
    """The share of the target's decisions that are for items of unknown group, if it lists them."""
    bias: Estimate
    """The doubly robust estimate over groups, less that by items' own weights."""
    biased: bool
    """That is beyond chance."""
    items_differ: bool
    """Items of one group earn differently, beyond chance, whatever the target makes of it."""


@dataclass(frozen=True)
class Inputs:
    """What an evaluation was made from, for plots. It does not survive pickling."""

    log: Log
    target: Policy
    behavior: Policy
    reward: str

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass(frozen=True)
class Provenance:
    """What an evaluation records of where it came from. `Evaluation` explains the fields."""

    estimated_behavior: bool = False
    doubts: tuple[Doubt, ...] = ()
    """About the log itself, whatever the target."""
    notes: tuple[str, ...] = ()
    columns: dict[str, list[str]] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    skipped: int = 0
    run: dict[str, Any] = field(default_factory=dict)
    inputs: Inputs | None = None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What the target would have earned, and whether to trust that."""

    value: float | None
    """None where the log holds nothing that the target would do."""
    interval: Interval
    estimator: str
    verdict: Verdict
    reasons: list[str]
    """Why the verdict is not "reliable", each with what to do next."""
    advice: str | None
    """Where the lift is not told from 0: how many episodes would tell it, or that none would."""
    episodes_needed: int | None
    """That number, in all."""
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
    """Target minus logged, paired. In a comparison, those of all targets hold together."""
    basis: str
    """What the headline relies on."""
    assumptions: dict[str, str]
    """What each estimate assumes."""
    notes: list[str]
    """How the log and the policies were understood."""
    columns: dict[str, list[str]]
    """Which of the log's columns played each role."""
    unused_columns: list[str]
    influential: list[Influential]
    return_range: Interval
    """Where an unseen episode's return is taken to lie."""
    guaranteed: bool
    monitor: bool
    """The intervals hold together over every look at a growing log."""
    time_limit: int | None
    unfinished: int
    skipped: int
    sensitivity: float | None
    """With estimated behavior: the factor by which weights must be off to overturn the lift."""
    run: dict[str, Any]
    """What is needed to repeat this: the version, files, policies and options."""
    model: ModelAnswer | None
    """Wherever the headline leans on a model, or one was fitted to the features of episodes."""
    metrics: Mapping[str, "Evaluation"] = field(default_factory=dict)
    """The same for each reward column, where there are several."""
    segments: Mapping[Label, "Evaluation"] = field(default_factory=dict)
    bandwidth: float | None = None
    """Of the kernel around a target's continuous actions, in their units."""
    item_weights: ItemWeights | None = None
    """Where an item role is named."""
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
    model: Estimate | None = None
    """The same by the model, where either target's evaluation has one."""
    told_apart_by_model: bool | None = None


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several targets judged on one log. `comparison["a"]` is one target's evaluation."""

    ranking: list[str]
    """Best first; targets without a value come last."""
    statement: str
    differences: list[Difference]
    level: float
    results: Mapping[str, Evaluation]
    model_statement: str | None
    """Which targets the model tells apart."""
    metrics: Mapping[str, "Comparison"] = field(default_factory=dict)
    segments: Mapping[Label, "Comparison"] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Evaluation:
        return self.results[name]
