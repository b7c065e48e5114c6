"""What is settled before the passes: the policies, an unknown behavior, and where Q comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.engines.parts import Parts
from offpolicy.evaluation.feature_states import with_feature_states
from offpolicy.evaluation.item_roles import weighs_groups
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
from offpolicy.models.supplied_q import SuppliedQ
from offpolicy.policies.forms import (
    check_has_density,
    has_density,
    has_own_column,
    is_estimate,
    parse,
    probability_columns,
)
from offpolicy.policies.propensities import Policy, Unlogged
from offpolicy.support.errors import InputError


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to do its share of a pass."""

    options: Options
    targets: Mapping[str, Policy]
    behavior: Policy
    refits: tuple[Policy, ...] = ()
    """Other fits of an estimated behavior policy."""
    supplied_q: SuppliedQ | None = None
    """The user's Q, in place of any model's."""
    by_time: bool = False
    """The estimate of the behavior follows the time."""
    estimated: bool = False
    """The behavior policy is an estimate."""
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each target, how the policies were understood."""
    doubts: Mapping[str, tuple[Doubt, ...]] = field(default_factory=dict)
    """For each reward column, about an estimated behavior policy."""
    smoothed: tuple[str, ...] = ()
    """The targets that name their continuous actions, and so need a kernel to be weighed."""
    weighs_groups: bool = False
    """Weights are also taken over what items have in common."""

    @property
    def all_smoothed(self) -> bool:
        return len(self.smoothed) == len(self.targets)


def make_plan(
    parts: Parts, targets: Mapping[str, Any], behavior: Any, options: Options
) -> tuple[Parts, Plan]:
    """The plan, and the log as the plan reads it."""
    parsed = {name: parse(form, "target", parts) for name, form in targets.items()}
    policies = {name: target for name, (target, _) in parsed.items()}
    supplied_q = None if options.q is None else SuppliedQ.of(options.q, parts)
    known = None if is_estimate(behavior) else _known_behavior(behavior, parts, options)
    state_notes: tuple[str, ...] = ()
    if known is None or has_density(known[0]):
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
        policies,
        logging.policy,
        logging.refits,
        supplied_q,
        by_time=TIME in logging.clocks,
        estimated=estimated,
        notes={name: (*logging.notes, *state_notes, *own) for name, (_, own) in parsed.items()},
        doubts={
            metric: (*doubts.get(metric, ()), *model_doubts(logging, options))
            for metric in parts.layout.roles["reward"]
        },
        smoothed=_smoothed(policies, logging.policy, options),
        weighs_groups=weighs_groups(parts, logging.policy, options),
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


def _known_behavior(form: Any, parts: Parts, options: Options) -> tuple[Policy, tuple[str, ...]]:
    """With features, a model can do without it."""
    is_lacking = form is None and not has_own_column("behavior", parts.layout)
    if is_lacking and options.features and _need_for_ratios(options) is None:
        return Unlogged(), ()
    return parse_behavior(form, parts)


def _need_for_ratios(options: Options) -> str | None:
    """Something that was asked for, and that no model can give."""
    needs = {each.name: not each.uses_features for each in options.named}
    needs |= {"--guaranteed": options.guaranteed, "q=": options.q is not None}
    needs |= {"--estimated-propensities": options.estimated_propensities}
    needs |= {"--bandwidth": options.bandwidth is not None}
    return next((name for name, is_needed in needs.items() if is_needed), None)


def _smoothed(targets: Mapping[str, Policy], behavior: Policy, options: Options) -> tuple[str, ...]:
    names = tuple(name for name, target in targets.items() if not has_density(target))
    if options.bandwidth is not None and not names:
        raise InputError(
            "A bandwidth is for a target that names its continuous actions, as choice:COLUMN and "
            "rule:SQL do, in a log of densities (--density). Leave it out here."
        )
    if names and options.guaranteed:
        raise InputError(
            "No bound is guaranteed for a target that picks one continuous action, since no log "
            "can bound the bias of smoothing. Leave out --guaranteed, or give the target's density."
        )
    return names if has_density(behavior) else ()
