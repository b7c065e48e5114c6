"""Whether a run takes weights over groups of items, and what cannot go with that."""

from offpolicy.engines.parts import Parts
from offpolicy.evaluation.options import Options
from offpolicy.log.item_roles import ITEM_ROLES
from offpolicy.policies.forms import has_density
from offpolicy.policies.propensities import Policy
from offpolicy.support.errors import InputError

_NAME_ONE = "Name it with --column item_group=NAME, or item_features=NAME,NAME."


def weighs_groups(parts: Parts, behavior: Policy, options: Options) -> bool:
    layout = parts.layout
    named = [each.name for each in options.named if each.uses_item_groups]
    if not (columns := layout.columns_of(*ITEM_ROLES)):
        if named or options.items is not None:
            need = named[0] if named else "--items"
            raise layout.missing(f"column of what items have in common, for {need}", _NAME_ONE)
        return False
    if not (named or options.automatic):
        return False
    if parts.continuous_actions:
        raise InputError("The log's actions are continuous, and no items. Leave out the item role.")
    if not has_density(behavior):
        raise InputError(
            "Weights over groups of items need the behavior's probabilities. Name them with "
            "--column behavior_prob=NAME, or pass --behavior estimate."
        )
    others = {role: names for role, names in layout.roles.items() if role not in ITEM_ROLES}
    others |= {"feature": options.features}
    for role, names in others.items():
        if role != "action" and (both := [name for name in columns if name in names]):
            raise InputError(
                f"{both[0]!r} describes the item that was shown, so it cannot also be the log's "
                f"{role}. Give it one of the two."
            )
    if options.by and layout.find(options.by) in (*columns, *layout.columns_of("action")):
        raise InputError(
            f"--by {options.by} splits the log by what the behavior chose, which the target would "
            "choose otherwise. Split it by a column that is known before the item is picked."
        )
    return True
