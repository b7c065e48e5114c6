"""The pass that counts transitions, and the tabular models fitted to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from offpolicy.evaluation.cases import Case, Cases, Key
from offpolicy.evaluation.plan import Plan
from offpolicy.log.layout import Layout
from offpolicy.models.neumann import Unsettled
from offpolicy.models.tabular.counts import ModelLimits, Tally
from offpolicy.models.tabular.model import ActionModel, TabularModel
from offpolicy.policies.forms import has_density
from offpolicy.sums.accumulator import Totals
from offpolicy.support.errors import InputError

# `auto` does without a model that would cost far more than the rest of the run. One that is asked
# for by name may take a few gigabytes and about a minute.
AUTO_LIMITS = ModelLimits(200_000, 5_000_000, 3e8)
NAMED_LIMITS = ModelLimits(5_000_000, 15_000_000, 2e10)

Models = Mapping[str, TabularModel]


@dataclass(frozen=True)
class WantedModel:
    kind: type[TabularModel]
    required: bool
    """It was asked for, so doing without it is an error."""

    @property
    def limits(self) -> ModelLimits:
        return NAMED_LIMITS if self.required else AUTO_LIMITS


def wanted_models(plan: Plan, layout: Layout) -> list[WantedModel]:
    options, has_state = plan.options, "state" in layout.roles
    required = [each.model for each in options.named if each.model is not None]
    if options.requires_q and options.q is None and not options.features and not plan.all_smoothed:
        required.append(ActionModel)
    if required and not has_state:
        advice = "Name it with --column state=NAME; model, dr and wdr can use --features instead."
        raise layout.missing("state column to fit a model to", advice)
    wanted = [WantedModel(kind, required=True) for kind in dict.fromkeys(required)]
    could_use_one = (
        has_state
        and has_density(plan.behavior)
        and any(target.complete for target in plan.targets.values())
    )
    if options.automatic and could_use_one and ActionModel not in required:
        wanted.append(WantedModel(ActionModel, required=False))
    return wanted


def fit_models(cases: Cases, wanted: Sequence[WantedModel], gamma: float) -> dict[Key, Models]:
    """Each case's models by name. It takes a pass, unless none is wanted."""
    if not wanted:
        return {}
    fitted: dict[Key, Models] = {}
    for key, tallies in cases.sum(partial(_count, wanted)).items():
        models = [
            _fit(each, tallies.by_name[each.kind.name], gamma)
            for each in wanted
            if each.kind.name in tallies.by_name
        ]
        fitted[key] = {model.name: model for model in models if model is not None}
    return fitted


def incomplete_target() -> InputError:
    return InputError(
        "A model needs the logged actions and the target's probability of every action, not only "
        "of the logged one. Give the target as a table, or with --target columns:PREFIX."
    )


def _count(wanted: Sequence[WantedModel], case: Case) -> Totals:
    tallies = {}
    for each in wanted:
        if each.kind.applies_to(case.scored):
            tallies[each.kind.name] = each.kind.count(case.scored, each.limits)
        elif each.required:
            raise incomplete_target()
    return Totals(tallies)


def _fit(wanted: WantedModel, tally: Tally, gamma: float) -> TabularModel | None:
    limits = wanted.limits
    try:
        if (counts := tally.total()) is not None:
            has_weight = counts.begun.any()
            return wanted.kind.fit(counts, gamma, limits.work) if has_weight else None
    except Unsettled:
        pass
    if not wanted.required:
        return None
    raise InputError(
        f"This log is too large for a tabular model: the limits are {limits.pairs:,} pairs of "
        f"state and action, {limits.transitions:,} distinct transitions, and {limits.work:.0e} "
        "transitions times steps. Use coarser states, --features, or a sampling estimator."
    )
