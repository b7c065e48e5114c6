"""Whether a table's rows are requests, and which of its lists go together, by its first rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from offpolicy.formats.header import Columns, columns_for
from offpolicy.formats.requests import names
from offpolicy.formats.requests.cells import ListColumn
from offpolicy.support.errors import InputError
from offpolicy.support.roles import BEHAVIOR_KINDS, OBSERVATION_NAMES, SPELLINGS, plain_name

_OF_SLOTS = ("reward", "position", *names.KINDS, *names.PLAIN_PROBABILITIES)
_ROLES = ("request", "shown", "action", "offered", "outcome", *_OF_SLOTS)
_FLAGS = ("0", "1", "0.0", "1.0", "true", "false", "t", "f")
# Lists that are called positions are such if this share of them count slots.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Shape:
    roles: Mapping[str, str]
    """Role to column, be that of lists or plain."""
    lead: str
    """The column with an item for each row to be made."""
    shown_ids: str | None
    """Where the lead has the candidates' ids, the column with those that were shown."""
    along: Mapping[str, str]
    """For each column to be spread out, the one that is as long: the lead, or the ids shown."""
    optional: frozenset[str]
    """Those that nothing is known to need. They are empty where their length is another."""


@dataclass(frozen=True)
class FirstRows:
    name: str
    frame: pl.DataFrame
    """With the lists as such, under the names in `lists`."""
    lists: Mapping[str, ListColumn]
    columns: Columns

    def shape(self, is_needed: Callable[[str], bool]) -> Shape | None:
        """None unless the rows are requests. `is_needed` tells the columns that a call names."""
        roles = self._roles()
        listed = {role: name for role, name in roles.items() if name in self.lists}
        if not self._are_requests(roles, listed):
            return None
        for name in columns_for(["candidates"], self.columns, self.lists):
            if plain_name(name) != "n_candidates":
                raise InputError(
                    f"{self.name}: the role candidates is for their number, but {name!r} holds "
                    "lists. Name the candidates' ids as the action, and the ids shown as shown."
                )
        lead, shown_ids = self._lead(roles, listed)
        of_slots = {*columns_for(_OF_SLOTS, self.columns, self.lists)}
        of_slots |= {name for role, name in listed.items() if role in _OF_SLOTS}
        playing = {*columns_for(SPELLINGS, self.columns, self.lists), *listed.values()}
        if (offered := listed.get("offered")) != lead:
            playing.discard(offered or "")
        playing -= {*columns_for(["state"], self.columns, self.lists)}
        along, optional = {}, set()
        for name in self.lists:
            if name == shown_ids or (plain_name(name) in OBSERVATION_NAMES and name not in playing):
                continue
            leads = [lead] if shown_ids is None else [lead, shown_ids]
            leads = leads[::-1] if name in of_slots else leads
            fitting = [each for each in leads if self._are_as_long(name, each)]
            # Every call wants an `event`, for the sake of Vowpal Wabbit's predictions.
            if name in playing or (is_needed(name) and name != "event"):
                along[name] = (fitting or leads)[0]
            elif fitting:
                along[name] = fitting[0]
                optional.add(name)
        return Shape(roles, lead, shown_ids, along, frozenset(optional))

    def _roles(self) -> dict[str, str]:
        header = self.frame.columns
        # A list that is called `slate` is no id, and a plain `position` is no slot's.
        among = {
            "request": [name for name in header if name not in self.lists],
            "offered": self.lists,
            "position": self.lists,
        }
        found = {r: names.column_for(r, among.get(r, header), self.columns) for r in _ROLES}
        return {role: name for role, name in found.items() if name is not None}

    def _are_requests(self, roles: Mapping[str, str], listed: Mapping[str, str]) -> bool:
        """Logs of single actions may carry lists too: the candidates, or a place as [x, y]."""
        if not listed.keys().isdisjoint(names.KINDS):
            return True
        if "reward" not in listed and self._are_items(roles):
            return False
        if names.are_named(self.columns) or not roles.keys().isdisjoint(names.KINDS):
            return bool(listed)
        if "position" in listed and self._count_slots(listed["position"]):
            header = self.frame.columns
            if not any(names.column_for(role, header, self.columns) for role in ("step", "state")):
                return True
        if "reward" in listed:
            return "request" in roles or not listed.keys().isdisjoint(("shown", "offered"))
        if "shown" not in roles or not roles.keys().isdisjoint(names.PLAIN_PROBABILITIES):
            return False
        has_one_action = "action" in roles and "action" not in listed
        return not has_one_action and not listed.keys().isdisjoint(("shown", "offered", "action"))

    def _are_items(self, roles: Mapping[str, str]) -> bool:
        """Whether each row is a slot or a candidate already, whatever lists it carries."""
        plain = [name for name in self.frame.columns if name not in self.lists]
        if names.column_for("position", plain, self.columns):
            return True
        return "request" in roles and 2 * self.frame[roles["request"]].n_unique() <= len(self.frame)

    def _lead(self, roles: Mapping[str, str], listed: Mapping[str, str]) -> tuple[str, str | None]:
        ids, shown = listed.get("offered") or listed.get("action"), roles.get("shown")
        if shown is not None and shown in self.lists and self._are_flags(shown, ids):
            return shown, None
        if ids is not None and shown is not None:
            return ids, shown
        if shown is not None:
            raise InputError(
                f"{self.name}: the column {shown!r} seems to hold the ids that were shown, but no "
                "list has the candidates' ids. Name it with --column action=NAME."
            )
        position, action = listed.get("position"), roles.get("action")
        offered, has_kinds = listed.get("offered"), not roles.keys().isdisjoint(BEHAVIOR_KINDS)
        is_placed = offered and position and self._are_as_long(position, offered)
        if offered and action and not is_placed and (self._has_scores(offered) or not has_kinds):
            return offered, action
        order = ("position", "action", *names.KINDS, "reward", *_ROLES)
        return next(listed[role] for role in order if role in listed), None

    def _has_scores(self, offered: str) -> bool:
        return any(name != offered and self._are_as_long(name, offered) for name in self.lists)

    def _are_as_long(self, name: str, other: str) -> bool:
        """In most of the rows where either has items."""
        ours, theirs = (self._lengths(each) for each in (name, other))
        telling = (ours > 0) | (theirs > 0)
        return bool(2 * ((ours == theirs) & telling).sum() >= telling.sum())

    def _lengths(self, name: str) -> pl.Series:
        column = self.frame[name]
        if name in self.lists:
            return column.list.len().fill_null(0)
        return column.is_not_null().cast(pl.UInt32)

    def _are_flags(self, shown: str, ids: str | None) -> bool:
        if self.frame.schema[shown] == pl.List(pl.Boolean):
            return True
        if not self._holds_flags(shown) or (ids is not None and not self._are_as_long(shown, ids)):
            return False
        if ids is not None and self._holds_flags(ids) and self._count_slots(shown):
            raise InputError(
                f"{self.name}: the column {shown!r} could say which candidates were shown, or hold "
                "their ids, which are 0 and 1. Write flags as true and false, or give positions."
            )
        return True

    def _holds_flags(self, name: str) -> bool:
        items = self.frame[name].explode(empty_as_null=False).drop_nulls()
        if items.dtype.is_nested():
            return False
        return items.cast(pl.String).str.to_lowercase().is_in(_FLAGS).all()

    def _count_slots(self, name: str) -> bool:
        """Whether the lists hold each of 0, 1, 2, ... or of 1, 2, 3, ... once, beside fillers."""
        if self.frame[name].explode(empty_as_null=False).dtype.is_nested():
            return False
        number = pl.element().cast(pl.String).cast(pl.Float64, strict=False).fill_nan(None)
        for least in (0, 1):
            slots = self.frame[name].list.eval(number.filter(number >= least))
            slots = slots.filter(slots.list.len() > 0)
            is_whole = slots.list.max() - least + 1 == slots.list.len()
            counts = is_whole & (slots.list.n_unique() == slots.list.len())
            if len(counts) and counts.sum() >= _NEARLY_ALL * len(counts):
                return True
        return False
