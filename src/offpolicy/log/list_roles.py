"""The roles of a log of ranked lists, in which a request takes the place of an episode."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import (
    BEHAVIOR_KINDS,
    REQUEST_NAMES,
    TARGET_KINDS,
    WRITTEN_LISTS,
    joined_name,
)

PLACING_ROLES = ("position", "shown")
_LIST_ROLES = ("request", *PLACING_ROLES, *BEHAVIOR_KINDS, *TARGET_KINDS)
_OF_EPISODES = ("step", "time", "terminated", "truncated")
# The probabilities that do not say which kind they are, for each policy's kinds.
_PLAIN = {
    BEHAVIOR_KINDS: ("behavior_prob", "behavior_logp", "inverse_prob", "treatment_prob"),
    TARGET_KINDS: ("target_prob", "target_logp"),
}


class Roles(NamedTuple):
    """One table's columns for the roles. `Layout` explains the fields."""

    columns: dict[str, tuple[str, ...]]
    named: frozenset[str]
    declined: frozenset[str]
    outcomes: frozenset[str]
    has_lists: bool = False
    plain_roles: Mapping[str, str] = {}


def spelled(names: Sequence[str], header: Sequence[str]) -> list[str]:
    return [column for column in header if joined_name(column) in names]


def request_columns(header: Sequence[str]) -> list[str]:
    """Those spelled like a request's id. A plain `request` may be a copy, or the query's text."""
    found = spelled(REQUEST_NAMES, header)
    return [name for name in found if name != "request"] or found


def with_list_roles(found: Roles, header: Sequence[str], log_name: str) -> Roles:
    """The roles as those of lists, if the header or the user says that it holds them."""
    roles = dict(found.columns)
    if roles.keys().isdisjoint(_LIST_ROLES) and WRITTEN_LISTS not in header:
        return found
    if not _holds_lists(found, header):
        others = {role: names for role, names in roles.items() if role not in _LIST_ROLES}
        return found._replace(columns=others)
    named = set(found.named)
    for role in _OF_EPISODES:
        roles.pop(role, None)
    taken = {name for names in roles.values() for name in names}
    spare = [column for column in header if column not in taken]
    request = roles.pop("request", None) or _request(spare, header, log_name)
    for role in PLACING_ROLES:
        if role not in named and (columns := spelled([role], spare)):
            roles[role] = tuple(columns)
    session = roles.pop("episode", None)
    if session and session != request and "cluster" not in {*roles, *found.declined}:
        roles["cluster"] = session
        named |= {"cluster"} if "episode" in named else set()
    roles["episode"] = request
    plain_roles = {}
    for kinds, plain in _PLAIN.items():
        given = {role: roles.pop(role) for role in plain if role in roles}
        if given and roles.keys().isdisjoint(kinds):
            plain_roles[kinds[0]] = role = next(iter(given))
            roles[kinds[0]] = given[role]
    declined = found.declined - {"episode"}
    return Roles(roles, frozenset({*named, "episode"}), declined, found.outcomes, True, plain_roles)


def _holds_lists(found: Roles, header: Sequence[str]) -> bool:
    roles = found.columns.keys()
    if "request" in found.declined:
        return False
    if "request" in roles or WRITTEN_LISTS in header:
        return True
    if not (found.named & roles).isdisjoint(_LIST_ROLES):
        return True
    # Whoever names a plain probability has set aside those that are found by their spelling.
    plain_is_named = not (found.named & roles).isdisjoint(_PLAIN[BEHAVIOR_KINDS])
    return not roles.isdisjoint(BEHAVIOR_KINDS) and not plain_is_named


def _request(spare: Sequence[str], header: Sequence[str], log_name: str) -> tuple[str, ...]:
    if WRITTEN_LISTS in header and "request" in spare:
        return ("request",)
    found = request_columns(spare)
    if len(found) != 1:
        raise InputError(
            f"{log_name} has columns that belong to ranked lists, but "
            f"{'several that could be the' if found else 'no'} request id to say which rows are "
            f"one list. Its columns are: {listing(header)}. Name it with --column request=NAME. "
            "If the log holds no lists, pass --column request= with nothing after the sign."
        )
    return (found[0],)
