"""A better policy from a log alone: learned on some episodes, and tested on the rest."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.diagnostics.verdict import Doubt, verdict_of
from offpolicy.engines.opening import open_parts
from offpolicy.engines.parts import InMemory
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.pipeline import run
from offpolicy.evaluation.provenance import columns_used, recipe
from offpolicy.evaluation.records import Evaluation
from offpolicy.kernels.codes import hashed_groups
from offpolicy.learning.baseline import Baseline
from offpolicy.learning.soft_step import ENOUGH_ROWS, soft_step
from offpolicy.log.layout import Layout, ReadOptions
from offpolicy.log.log import Log
from offpolicy.log.naming import label_columns
from offpolicy.models.row_weights import refuse_counts
from offpolicy.policies.forms import columns_wanted
from offpolicy.policies.table import PolicyTable
from offpolicy.support.arrays import Flags
from offpolicy.support.errors import InputError

# The split hashes the ids that resampling and cross-fitting hash too, so it needs another seed.
_SPLIT_SEED, _SPLIT_GROUPS = 1 << 40, 1 << 20


@dataclass(frozen=True, repr=False)
class Improvement:
    """A candidate policy, and whether episodes that it never saw show it to be better."""

    recommended: bool
    statement: str
    evaluation: Evaluation
    """Of the candidate, on the held-out episodes."""
    learning_episodes: int
    states: int
    changed_states: int
    """In the others the candidate is the behavior policy."""
    candidate: pl.DataFrame = field(repr=False, compare=False)
    """The policy that was tested: state, action, prob."""

    @property
    def policy(self) -> pl.DataFrame | None:
        """The candidate if it is recommended, else None."""
        return self.candidate if self.recommended else None


def learn_and_test(
    log: object, behavior: Any, held_out: float, options: Options, reading: ReadOptions
) -> Improvement:
    if not isinstance(held_out, Real) or not 0 < float(held_out) < 1:
        raise InputError(f"held_out is {held_out!r}; a share lies strictly between 0 and 1.")
    wanted = None if options.estimated_propensities else columns_wanted([behavior])
    reading = replace(reading, wanted=wanted)
    with open_parts(log, reading, needs_whole="improve") as parts:
        assert isinstance(parts, InMemory)
        whole = parts.log
    whole.layout.refuse_lists("improve")
    _check_discrete_actions(whole)

    learns = _split(whole, held_out, options.seed)
    learning, testing = (whole.take(np.flatnonzero(side)) for side in (learns, ~learns))
    baseline = Baseline.of(whole, behavior, learns, options)
    candidate = soft_step(learning, baseline, options, testing.episodes)
    # The baseline has the doubts about an estimate already, from the whole log.
    as_known = replace(options, estimated_propensities=False)
    tested = run(testing, {"candidate": candidate}, baseline.behavior, as_known, ReadOptions())
    test = _qualified(tested["candidate"], baseline)
    columns, unused = columns_used(whole.layout, options, {"behavior": behavior})
    repeat = {**recipe(whole.layout, behavior, options), "held_out": held_out}
    test = replace(test, run=repeat, columns=columns, unused_columns=unused)

    moved = ~np.isclose(candidate.prob, baseline.table.prob, rtol=1e-9, atol=0)
    changed = len(np.unique(candidate.state[moved]))
    recommended, statement = _judged(test, changed)
    states = len(np.unique(candidate.state))
    frame = _as_frame(candidate, whole.layout)
    return Improvement(recommended, statement, test, learning.episodes, states, changed, frame)


def _check_discrete_actions(log: Log) -> None:
    if log.layout.density or not log.has("action"):
        advice = "Name it with --column action=NAME. For continuous actions, use `offpolicy ppo`."
        raise log.layout.missing("column of discrete actions to choose among", advice)


def _split(log: Log, held_out: float, seed: int) -> Flags:
    """Which episodes to learn on. It depends on their ids, and not on the order of rows."""
    refuse_counts(log, "Improving a policy")
    units = log.rows.numbers(log.starts[:-1]) if log.units is None else log.units
    group = hashed_groups(units, seed + _SPLIT_SEED, _SPLIT_GROUPS)
    counted = group if log.sample_weights is None else group[log.sample_weights > 0]
    if not len(counted) or counted.min() == counted.max():
        raise InputError(
            f"{log.layout.name} needs at least two {'clusters' if log.clustered else 'episodes'} "
            "with weight: some to learn on, and others to test on."
        )
    # However few there are, each side gets one.
    return np.asarray(group >= np.clip(held_out * _SPLIT_GROUPS, counted.min() + 1, counted.max()))


def _qualified(test: Evaluation, baseline: Baseline) -> Evaluation:
    """With what the evaluation could not know of how its behavior policy came about."""
    own = [Doubt(test.verdict == "unreliable", reason) for reason in test.reasons]
    verdict, reasons = verdict_of([*own, *baseline.doubts])
    return replace(test, verdict=verdict, reasons=reasons, notes=[*test.notes, *baseline.notes])


def _judged(test: Evaluation, changed_states: int) -> tuple[bool, str]:
    """Whether to recommend the candidate, and the sentence that says so."""
    none = "No better policy was found"
    if not changed_states:
        return False, (
            f"{none}: among actions taken at least {ENOUGH_ROWS} times in a state, the learning "
            "episodes show no differences beyond noise. Log more episodes, or use coarser states."
        )
    if test.lift.value is None or test.verdict == "unreliable":
        return False, f"{none}: the held-out episodes cannot judge the candidate reliably."
    low, high = test.lift.interval
    lift = (
        f"on {test.episodes:,} held-out episodes its lift is {test.lift.value:+.3g} "
        f"({100 * test.level:g}% interval {low:+.3g} to {high:+.3g})"
    )
    if low > 0:
        caveat = " Read the reasons for doubt first." if test.reasons else ""
        return True, f"The new policy is recommended: {lift}.{caveat}"
    advice = " More episodes may settle it." if high > 0 else ""
    return False, f"{none}. A candidate was tested, but {lift}, which is not above 0.{advice}"


def _as_frame(table: PolicyTable, layout: Layout) -> pl.DataFrame:
    """state, action, prob; then the parts of a state or action that the log has in columns."""
    frame = table.to_polars()
    labels = [role for role in ("state", "action") if role in frame.columns]
    parts = [
        part
        for role in labels
        if role in layout.named and len(layout.roles[role]) > 1
        for part in label_columns(role, frame[role], layout)
        if part.name not in frame.columns
    ]
    return frame.with_columns(parts).sort(*(part.name for part in parts), *labels)
