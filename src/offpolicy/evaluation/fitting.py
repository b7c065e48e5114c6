"""What is fitted before the passes: an unknown behavior policy, and Q from features."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.engines.parts import InMemory, Parts
from offpolicy.estimators.critics import OwnCritic
from offpolicy.estimators.features import feature_columns
from offpolicy.estimators.given import GivenCritic
from offpolicy.evaluation.question import Question
from offpolicy.log.cells import as_text
from offpolicy.log.labels import ONE_KEY, Labels, Pairs, canonical
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.policies.forms import is_estimate, parse
from offpolicy.policies.scores import Policy
from offpolicy.policies.table import PolicyTable
from offpolicy.support.arrays import Floats, sum_by

# Features whose values recur this often, on average, are states in all but name.
_ROWS_PER_STATE = 25
_REFITS = 2


def own_critic(question: Question, layout: Layout) -> OwnCritic | None:
    if question.q is not None:
        return GivenCritic(question.q, layout)
    if question.features and (question.automatic or question.asks("dr", "wdr")):
        from offpolicy.estimators.learned_q import LearnedCritic

        return LearnedCritic(question.features, question.learner)
    return None


def with_feature_states(parts: Parts, question: Question) -> tuple[Parts, tuple[str, ...]]:
    """A log without states gets its features as its state, if they take few values."""
    if not question.features or "state" in parts.layout.roles or not isinstance(parts, InMemory):
        return parts, ()
    log = parts.log
    names = tuple(feature_columns(log, question.features))
    frame = log.rows.frame.select(names)
    has_gaps = any(column.null_count() or column.dtype.is_nested() for column in frame)
    if has_gaps or (count := frame.hash_rows().n_unique()) * _ROWS_PER_STATE > frame.height:
        return parts, ()
    if any(canonical(column.unique()).null_count() for column in frame):
        return parts, ()
    layout = replace(log.layout, roles={**log.layout.roles, "state": names})
    note = f"The features take only {count:,} different values, which also serve as states."
    return InMemory(log.under(replace(layout, named=layout.named | {"state"}))), (note,)


def behavior_policies(parts: Parts, question: Question) -> tuple[list[Policy], tuple[str, ...]]:
    """An estimate of the behavior policy, then any refits that show its uncertainty."""
    roles = parts.layout.roles
    as_states = {parts.layout.find(name) for name in question.features} <= {*roles.get("state", ())}
    if not as_states or hasattr(question.learner, "predict_proba"):
        from offpolicy.estimators.learned_behavior import classified

        assert isinstance(parts, InMemory)
        fits = classified(parts.log, question.features, question.learner, question.seed, _REFITS)
        return fits, ("The behavior policy is estimated by a classifier on the features.",)
    per = "in each state" if "state" in roles else "over the whole log, which has no state column"
    return [counted_behavior(parts)], (
        f"The behavior policy is estimated by counting actions {per}.",
    )


def policy_pair(parts: Parts, target: Any, behavior: Any) -> tuple[Policy, Policy]:
    """The two policies of a function that takes no features."""
    logging = (
        counted_behavior(parts) if is_estimate(behavior) else parse(behavior, "behavior", parts)[0]
    )
    return parse(target, "target", parts)[0], logging


def counted_behavior(parts: Parts) -> PolicyTable:
    """Each action's share of its state's rows."""
    frame = parts.reduce(_count_actions, _add_counts)
    states, actions = (Labels.of(frame[name], str) for name in ("state", "action"))
    count: Floats = frame["count"].to_numpy()
    # A row of sample weight 0 counts for nothing, but its action did happen.
    count = np.maximum(count, 1e-12 * count.max() or 1.0)
    prob = count / sum_by(states.codes, count)[states.codes]
    by_state = states if "state" in parts.layout.roles else None
    return PolicyTable.from_entries("The estimated behavior policy", by_state, actions, prob)


def _count_actions(log: Log) -> pl.DataFrame:
    stateless = Labels(np.zeros(log.steps, np.int64), ONE_KEY)
    pairs = log.pairs if log.has("state") else Pairs(stateless, log.actions)
    codes, weights = pairs.codes(slice(None)), log.sample_weights
    seen = np.flatnonzero(rows := np.bincount(codes))
    count = rows if weights is None else sum_by(codes, np.repeat(weights, np.diff(log.starts)))
    columns = {
        "state": as_text(pairs.states.keys)[pairs.state[seen]],
        "action": as_text(pairs.actions.keys)[pairs.action[seen]],
        "count": count[seen].astype(np.float64),
    }
    return pl.DataFrame(columns)


def _add_counts(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([first, second]).group_by("state", "action", maintain_order=True).sum()
