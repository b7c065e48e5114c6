"""The columns that `features` names: patterns spelled out, and none that tells of the future."""

import re
from collections.abc import Sequence

from offpolicy.log.layout import NO_ROLE, Layout
from offpolicy.log.patterns import columns_meant, is_pattern, vector_parts
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import OBSERVATION_NAMES, plain_name

# What is known only once the action is taken would let a fit see the answer. `treatment_prob` is
# the same whichever action is taken, so it may be a feature.
_AFTER_THE_FACT = (
    *("action", "reward", "terminated", "truncated"),
    *("behavior_prob", "behavior_logp", "inverse_prob", "target_prob", "target_logp"),
    # Logs are often thinned, or grouped, by their rewards.
    *("sample_weight", "count"),
)
_NEXT = re.compile(r"^next_?|_?next$|_next(?=_)|_prime(?=_|$)|_tp1(?=_|$)|(?<=\w)['′]")
_OBSERVATION = re.compile(r"(obs|observations?|states?|s)(_.*|\d*)")
# As RLlib and Spinning Up call them.
_NEXT_IN_LIBRARIES = re.compile(r"new_obs(_\d+)?|obs2_\d+")


def feature_names(layout: Layout, names: Sequence[str]) -> tuple[str, ...]:
    """The log's columns, each once. A pattern passes over those that could not be features."""
    plain_header = {plain_name(name) for name in layout.header}
    columns: list[str] = []
    for name in names:
        if (column := layout.find(name)) is not None:
            columns += _as_split(column, layout)
        elif not (meant := columns_meant(name, layout.header)):
            what = f"column that matches {name!r}" if is_pattern(name) else f"column {name!r}"
            raise layout.missing(f"{what} for --features", "Check its spelling.")
        elif is_pattern(name):
            possible = _possible(name, meant, layout, plain_header)
            columns += [part for column in possible for part in _as_split(column, layout)]
        else:
            columns += meant
    for column in columns:
        _check_is_known_before(column, layout, plain_header)
    return tuple(dict.fromkeys(columns))


def _is_next_observation(column: str, plain_header: set[str]) -> bool:
    """Whether it is named like `next_obs_0`, or like `map_next` beside a column `map`."""
    name = plain_name(column)
    if _NEXT_IN_LIBRARIES.fullmatch(name):
        return True
    present = _NEXT.sub("", name, count=1)
    return present != name and (present in plain_header or bool(_OBSERVATION.fullmatch(present)))


def _as_split(column: str, layout: Layout) -> list[str]:
    """A column of observations gives way to its numbers, since its lists may be text."""
    if plain_name(column) not in OBSERVATION_NAMES:
        return [column]
    return vector_parts(column, layout.header) or [column]


def _possible(
    pattern: str, fitting: list[str], layout: Layout, plain_header: set[str]
) -> list[str]:
    other_roles = (role for role in layout.roles if role != "state")
    playing = {*layout.columns_of(*other_roles), *layout.action_parts}
    spare = (name for name in fitting if name not in playing and not name.startswith(NO_ROLE))
    kept = [name for name in spare if not _is_next_observation(name, plain_header)]
    if not kept:
        raise InputError(
            f"{pattern!r} matches only {listing(fitting, 5)}, which play other roles or hold the "
            "next observation. A feature must be known before the action."
        )
    return kept


def _check_is_known_before(column: str, layout: Layout, plain_header: set[str]) -> None:
    for role in _AFTER_THE_FACT:
        if column in (layout.action_parts if role == "action" else layout.roles.get(role, ())):
            raise InputError(
                f"{column!r} is the log's {role} column. A feature must be known before the action."
            )
    if _is_next_observation(column, plain_header):
        raise InputError(
            f"{column!r} is named like the next observation, which shows what the action led to. A "
            "feature must be known before the action: leave it out, or rename it if it was known."
        )
