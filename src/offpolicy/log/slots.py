"""Which rows of each request were shown, and in what order."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from offpolicy.log import cells
from offpolicy.log.episodes import Episodes
from offpolicy.log.layout import naming
from offpolicy.log.rewards import filled_cells
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Ints
from offpolicy.support.errors import InputError

_LEAVE_EMPTY = "For a row that was not shown, leave the position empty, or add a column `shown`."


@dataclass(frozen=True)
class Slots:
    requests: Episodes
    shown: Ints
    """The rows that were shown, request after request, in the order of their slots."""
    starts: Ints
    first_position: int | None = None
    """0 or 1. None without positions, or if nothing was shown."""

    @staticmethod
    def of(requests: Episodes) -> "Slots":
        rows, roles = requests.rows, requests.rows.layout.roles
        shown = np.flatnonzero(rows.role("shown", cells.flags)) if "shown" in roles else None
        if "position" in roles:
            return _by_position(requests, shown)
        if shown is None:
            return Slots(requests, np.arange(len(rows)), requests.starts)
        slots = Slots(requests, shown, np.searchsorted(shown, requests.starts))
        if (several := slots.lengths > 1).any():
            first, second = shown[slots.starts[several.argmax()] :][:2].tolist()
            raise InputError(
                f"{rows.locator(roles['shown'][0])(second)}: {requests.describe_row(second)} "
                f"shows this row and another ({rows.place(first)}). A list of several needs each "
                f"one's slot: --column position=NAME. {_why_twice(rows, first, second)}"
            )
        return slots

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def rows(self) -> Rows:
        """One for each slot."""
        return self.requests.rows.take(self.shown)

    @cached_property
    def is_shown(self) -> Array:
        """For each of the log's rows."""
        marks = np.zeros(len(self.requests.rows), np.bool_)
        marks[self.shown] = True
        return marks


def _by_position(requests: Episodes, shown: Ints | None) -> Slots:
    rows, name = requests.rows, requests.rows.layout.roles["position"][0]
    if shown is None:
        shown, column = filled_cells(rows.column(name))
    else:
        column = rows.take(shown).column(name)
    starts = np.searchsorted(shown, requests.starts)
    if not len(shown):
        return Slots(requests, shown, starts)
    place = rows.locator(name)

    def locate(slot: int) -> str:
        return place(int(shown[slot]))

    advice = "A row that was shown needs its position, which counts from 0 or 1."
    positions = cells.whole_numbers(column, locate, advice)
    if (least := int(positions.min())) < 0:
        cells.refuse(positions < 0, column, locate, f"is no position. {_LEAVE_EMPTY}")
    first, lengths = min(least, 1), np.diff(starts)
    places = np.repeat(starts[:-1] - first, lengths)
    places += positions
    # No place comes before its request's, so if all are filled, each request fills its own.
    ordered = np.full(len(shown), -1)
    if least <= int(positions.max()) <= len(shown) and places.max() < len(shown):
        ordered[places] = shown
    if ordered.min() < 0:
        _refuse_positions(Slots(requests, shown, starts, first), positions)
    return Slots(requests, ordered, starts, first)


def _refuse_positions(unordered: Slots, positions: Array) -> NoReturn:
    requests, first = unordered.requests, unordered.first_position or 0
    rows, name = requests.rows, requests.rows.layout.roles["position"][0]
    request = np.repeat(np.arange(len(unordered.lengths)), unordered.lengths)
    order = np.lexsort((positions, request))
    shown, positions = unordered.shown[order], positions[order]
    slots = np.arange(len(shown)) - unordered.starts[request]
    # A repeat explains the rest: zeros for rows not shown make other lists seem to start late.
    twice = np.flatnonzero((positions[1:] == positions[:-1]) & (slots[1:] > 0)) + 1
    slot = int(twice[0] if len(twice) else (positions != slots + first).argmax())
    row, position = int(shown[slot]), positions[slot]
    where = f"{rows.locator(name)(row)}: {requests.describe_row(row)}"
    if len(twice):
        other, own = int(shown[slot - 1]), positions[request == request[slot]]
        may_be_filler = position == 0 or position > len(np.unique(own))
        is_alone = len(np.unique(own[own != position])) == np.count_nonzero(own != position)
        cause = _LEAVE_EMPTY + " " if may_be_filler and is_alone else ""
        raise InputError(
            f"{where} has position {position} twice (also {rows.place(other)}). "
            f"{cause}{_why_twice(rows, other, row)}"
        )
    if slots[slot]:
        raise InputError(
            f"{where} has a gap, from position {positions[slot - 1]} to {position}. Rows may have "
            "been filtered out: a list needs all of its slots, with or without a reward."
        )
    raise late_start(f"{where} begins at position {position}", first)


def late_start(example: str, first: int) -> InputError:
    return InputError(
        f"{example}, where {first} was expected. Positions count from 0 or from 1, the same way "
        "in the whole log, and a list needs all of its slots. Rows may have been filtered out."
    )


def _why_twice(rows: Rows, first: int, second: int) -> str:
    layout = rows.layout
    if rows.origin(first)[0] != rows.origin(second)[0]:
        return "If each file numbers its own requests, pass --episode-ids per-file."
    both = ",".join([*layout.roles.get("cluster", ["USER"]), *layout.roles["episode"]])
    return (
        "A row may have been exported twice, or the id used for two requests. If it takes "
        f"several columns to tell requests apart, pass {naming('request', both)}."
    )
