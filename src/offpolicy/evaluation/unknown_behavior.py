"""The passes that estimate a behavior policy, and that look for what an estimate left out."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from shlex import quote

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.engines.parts import Parts
from offpolicy.estimators.estimator import Estimator
from offpolicy.evaluation.options import Options
from offpolicy.log.cells import as_text
from offpolicy.log.layout import Layout, naming
from offpolicy.log.log import Log
from offpolicy.log.unused.sample import Column
from offpolicy.models.clocks import STEP, TIME, Times, column_of, time_column
from offpolicy.models.counted_behavior import ActionCounts
from offpolicy.models.drifting_behavior import DriftingBehavior, Grid
from offpolicy.models.row_sample import RowSample
from offpolicy.policies.propensities import Policy
from offpolicy.policies.table import PolicyTable
from offpolicy.support.errors import InputError, listing


@dataclass(frozen=True)
class Estimated:
    """A behavior policy that is an estimate, ours or the user's."""

    policy: Policy
    refits: tuple[Policy, ...] = ()
    """Other fits, which show its uncertainty."""
    clocks: tuple[str, ...] = ()
    """Which of time and step it depends on."""
    notes: tuple[str, ...] = ()
    is_ours: bool = True


def estimate_behavior(parts: Parts, options: Options) -> Estimated:
    states = parts.layout.roles.get("state", ())
    beyond_states = any(parts.layout.find(name) not in states for name in options.features)
    if not beyond_states and not hasattr(options.learner, "predict_proba"):
        return counted_behavior(parts)[0]
    from offpolicy.models.classified_behavior import classified_behavior

    _refuse_continuous_actions(parts)
    fits = classified_behavior(
        parts, parts.actions(), options.features, options.learner, options.seed
    )
    note = "The behavior policy is estimated by a classifier on the features"
    if fits.sampled_rows is not None:
        note += f", fitted to a sample of {fits.sampled_rows:,} rows"
    notes = f"{note}.", *_clock_notes(fits.clocks, parts.layout)
    return Estimated(fits.policy, fits.refits, fits.clocks, notes)


def counted_behavior(parts: Parts) -> tuple[Estimated, PolicyTable]:
    """The estimate, and each action's share of its state. They are one, unless the shares drift."""
    _refuse_continuous_actions(parts)
    counts, times = parts.reduce(_counts_and_times, _both_added)
    shares, grid, drifting = counts.fit(), Grid.by_step(counts), None
    if len(grid.steps) > 1:
        drifting = DriftingBehavior.fit(grid, grid.recount(counts), counts)
    grid = grid.by_time(counts, times, parts.layout, steps=drifting is not None)
    if grid.times is not None:
        timed = DriftingBehavior.fit(grid, parts.reduce(grid.count, operator.add), counts)
        if timed is not None and TIME in timed.clocks:
            drifting = timed

    clocks = () if drifting is None else drifting.clocks
    where = "in each state" if counts.has_states else "in a log that has no state column"
    note = f"The behavior policy is estimated by counting actions {where}."
    notes = note, *_clock_notes(clocks, parts.layout)
    return Estimated(drifting or shares, (), clocks, notes), shares


def _refuse_continuous_actions(parts: Parts) -> None:
    if parts.continuous_actions:
        raise InputError(
            f"The actions of {parts.layout.name} are continuous, and a behavior policy can be "
            "estimated only for actions that are labels. Give the behavior's density, as the "
            "column behavior_logp or as a function; or round the actions to a few levels. With "
            "--features and no --behavior, a model evaluates the target without it."
        )


def _counts_and_times(log: Log) -> tuple[ActionCounts, Times]:
    return ActionCounts.of(log), Times.of(log)


def _both_added(
    first: tuple[ActionCounts, Times], second: tuple[ActionCounts, Times]
) -> tuple[ActionCounts, Times]:
    return first[0] + second[0], first[1] + second[1]


def _clock_notes(clocks: Sequence[str], layout: Layout) -> Iterable[str]:
    if STEP in clocks:
        yield "The log shows that the behavior depends on the step, and the estimate follows that."
    if TIME in clocks:
        yield (
            f"The log shows that the behavior changed with {time_column(layout)!r}, which is taken "
            "as the time of the decision, and the estimate follows that."
        )


def model_doubts(estimated: Estimated, options: Options) -> tuple[Doubt, ...]:
    """For a headline that rests on a tabular model, which pools all times and steps."""
    headline = options.headline
    if not estimated.clocks or not isinstance(headline, Estimator) or headline.model is None:
        return ()
    clock = TIME if TIME in estimated.clocks else STEP
    reason = (
        f"The behavior depends on the {clock}, which a tabular model ignores, so it credits "
        f"actions with whatever else changed. Add the {clock} to the state, or use the default "
        "estimator."
    )
    # States that are Markov make the step harmless, and tasks often have such. Drift they rule out.
    return (Doubt(clock == TIME, reason),)


def left_out_doubts(
    parts: Parts,
    estimated: Estimated,
    options: Options,
    set_aside: Iterable[str] = (),
    *,
    takes_features: bool = True,
) -> dict[str, tuple[Doubt, ...]]:
    """By reward column: that an unused column predicts both the action and that reward.

    It takes a pass, unless there is no such column to look at. Only columns that were read with the
    log are seen, so read it with `wanted=None`.
    """
    from offpolicy.models.left_out import Search, may_be_left_out

    layout = parts.layout
    if layout.density or "action" not in layout.roles:
        return {}
    named = [layout.find(name) or name for name in options.features] if estimated.is_ours else []
    features = [name for name in named if name not in layout.roles.get("state", ())]
    time = time_column(layout) if TIME in estimated.clocks else None
    used = list(dict.fromkeys([*features, time] if time else features))
    clocks = layout.columns_of(*(each for each in (TIME, STEP) if each not in estimated.clocks))
    spare = [name for name in layout.unused(set_aside) if may_be_left_out(name)]
    # Our estimate has tested its clocks already, but for a second one in a log of single steps.
    if estimated.is_ours:
        clocks = [] if layout.has_episodes else clocks[1:]
    suspects = [name for name in (*spare, *clocks) if name not in used]
    if not suspects:
        return {}

    actions = parts.actions()
    actions = actions.gather(as_text(actions).arg_sort())
    draw = partial(RowSample.of, [*used, *suspects], estimated.policy, actions, options.gamma)
    sample = parts.reduce(draw, operator.add)
    if not sample.facts.height:
        return {}
    search = Search(sample, layout, features, estimated.clocks)
    metrics = layout.roles["reward"][: sample.outcomes.shape[1]]
    advised = options.features if takes_features else None
    doubts: dict[str, tuple[Doubt, ...]] = {}
    for number, metric in enumerate(metrics):
        if names := search.confounders(number):
            fix = "estimate your propensities again with it"
            if estimated.is_ours:
                fix = _how_to_add(column_of(sample.columns[names[0]], layout), layout, advised)
            doubts[metric] = (Doubt(True, _reason(names, fix, layout)),)
    return doubts


def _how_to_add(column: Column, layout: Layout, features: Sequence[str] | None) -> str:
    """`features` is None for a command that takes none."""
    if column.is_date and TIME not in layout.roles:
        fix = f"name it as the time with {naming(TIME, column.label)}"
    else:
        fix = "add it to the state (in bins, if it has many values)"
    if features is None:
        return fix
    return f"{fix}, or use --features {quote(','.join([*features, column.label]))}"


def _reason(names: Sequence[str], fix: str, layout: Layout) -> str:
    first = names[0]
    subject = f"The column {first!r} predicts"
    if len(names) > 1:
        subject = f"The columns {listing(names)} each predict"
    role = "outcome" if layout.outcomes else "reward"
    further = naming(role, ",".join([*layout.roles_played()[role], first]))
    return (
        f"{subject} both the action and the reward, beyond what the estimate of the behavior "
        f"allows for. If {first!r} was known before the action, it biases this result: {fix}. "
        "If it was recorded after the action, as a second outcome is, it must not be added: drop "
        f"it from the log, or name it as a further {role} with {further}."
    )
