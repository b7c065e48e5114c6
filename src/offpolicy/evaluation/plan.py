"""What is settled before the passes: the policies, an unknown behavior, and where Q comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.engines.parts import Parts
from offpolicy.evaluation.feature_states import with_feature_states
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.unknown_behavior import (
    Estimated,
    counted_behavior,
    estimate_behavior,
    left_out_doubts,
    model_doubts,
)
from offpolicy.models.clocks import TIME
from offpolicy.models.drifting_behavior import DriftingBehavior
from offpolicy.models.q_model import QSource
from offpolicy.models.supplied_q import SuppliedQ
from offpolicy.policies.forms import check_has_density, is_estimate, parse, probability_columns
from offpolicy.policies.propensities import Policy


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to do its share of a pass."""

    options: Options
    targets: Mapping[str, Policy]
    behavior: Policy
    refits: tuple[Policy, ...] = ()
    """Other fits of an estimated behavior policy."""
    own_q: QSource | None = None
    """The user's Q or learner, in place of the tabular model's."""
    estimated: bool = False
    """The behavior policy is an estimate."""
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each target, how the policies were understood."""
    doubts: Mapping[str, tuple[Doubt, ...]] = field(default_factory=dict)
    """For each reward column, about an estimated behavior policy."""


def make_plan(
    parts: Parts, targets: Mapping[str, Any], behavior: Any, options: Options
) -> tuple[Parts, Plan]:
    """The plan, and the log as the plan reads it."""
    parsed = {name: parse(form, "target", parts) for name, form in targets.items()}
    if not options.features:
        for target, _ in parsed.values():
            check_has_density(target, "target", takes_features=True)
    supplied_q = None if options.q is None else SuppliedQ.of(options.q, parts)
    known = None if is_estimate(behavior) else parse_behavior(behavior, parts)
    parts, state_notes = with_feature_states(parts, options.features)
    if known is None:
        logging = estimate_behavior(parts, options)
    else:
        logging = Estimated(known[0], notes=known[1], is_ours=False)

    doubts = {}
    if estimated := known is None or options.estimated_propensities:
        own_columns = probability_columns([*targets.values(), behavior], parts.layout)
        doubts = left_out_doubts(parts, logging, options, own_columns)
    return parts, Plan(
        options,
        {name: target for name, (target, _) in parsed.items()},
        logging.policy,
        logging.refits,
        supplied_q or _learned_q(options, by_time=TIME in logging.clocks),
        estimated=estimated,
        notes={name: (*logging.notes, *state_notes, *own) for name, (_, own) in parsed.items()},
        doubts={
            metric: (*doubts.get(metric, ()), *model_doubts(logging, options))
            for metric in parts.layout.roles["reward"]
        },
    )


def policy_pair(parts: Parts, target: Any, behavior: Any) -> tuple[Policy, Policy]:
    """The two policies of a function that takes no features."""
    if is_estimate(behavior):
        logging = counted_behavior(parts)[0].policy
    else:
        logging = parse(behavior, "behavior", parts)[0]
    policy = parse(target, "target", parts)[0]
    check_has_density(policy, "target")
    return policy, logging


def parse_behavior(form: Any, parts: Parts) -> tuple[Policy, tuple[str, ...]]:
    """As `parse`, and also for an estimate that was made on a log of which this is a part."""
    return (form, ()) if isinstance(form, DriftingBehavior) else parse(form, "behavior", parts)


def _learned_q(options: Options, *, by_time: bool) -> QSource | None:
    if options.features and (options.automatic or options.requires_q):
        from offpolicy.models.fitted_q import QLearner

        return QLearner(options.features, options.learner, by_time)
    return None
