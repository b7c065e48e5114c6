"""The roles of the columns that say what items have in common."""

from collections.abc import Mapping

from offpolicy.support.roles import plain_name

ITEM_ROLES = ("item_group", "item_features")


def names_items(columns: object) -> bool:
    """Whether a user's `columns=` gives an item role."""
    if not isinstance(columns, Mapping):
        return False
    return any(plain_name(role) in ITEM_ROLES and names for role, names in columns.items())
