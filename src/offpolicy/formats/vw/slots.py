"""Vowpal Wabbit's events of several slots, as a row for each: slates, and CCB.

A slate has one cost, and each slot draws from actions of its own. In a conditional contextual
bandit (CCB), each slot has a cost, and draws from the actions that the slots before it left.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.formats.table import LINE, Table
from offpolicy.formats.vw.events import LineError
from offpolicy.support.errors import InputError

_COLUMNS = (
    LINE,
    "event",
    "position",
    "action",
    "reward",
    "draw_prob",
    "n_candidates",
    "sample_weight",
)
_ROW = struct.Struct("qqqqddqd")
_RECORD = np.dtype(list(zip(_COLUMNS, _ROW.format.replace("q", "l"), strict=True)))


class Slot(NamedTuple):
    line: int
    chosen: tuple[int, float] | None
    """The action and its probability, if the slot has a label."""
    cost: float | None = None
    included: Sequence[int] = ()
    """The only actions that a CCB slot may take, if it names any."""


class SlotEvents:
    def __init__(self, name: str) -> None:
        self.name = name
        self.count = self.skipped = self._unlabelled_slots = 0
        self._are_slates: bool | None = None
        self._cells = bytearray()

    def add_slate(
        self, slots: Sequence[Slot], owners: Sequence[int], cost: float | None, weight: float = 1.0
    ) -> None:
        """`owners` has each action's slot; none where the event does not say."""
        self._expect(slates=True)
        if cost is not None:
            if not slots or any(not 0 <= owner < len(slots) for owner in owners):
                raise LineError(
                    f"this slate has {len(slots)} slots, and each action must name one, from 0."
                )
            counts = np.bincount(owners, minlength=len(slots)) if owners else [0] * len(slots)
            for position, (slot, count) in enumerate(zip(slots, counts, strict=True)):
                if slot.chosen is None:
                    raise self.fault(slot.line, "a slate with a cost needs a label on every slot.")
                if owners and slot.chosen[0] >= count:
                    raise self._unknown(slot, count, "this slot's")
                self._add(slot._replace(cost=cost), position, count, weight)
        self._end(is_labelled=cost is not None)

    def add_ccb(self, slots: Sequence[Slot], actions: int, weight: float = 1.0) -> None:
        self._expect(slates=False)
        labelled = [slot for slot in slots if slot.chosen is not None and slot.cost is not None]
        is_restricted = any(s.included and len(set(s.included)) < actions for s in labelled)
        taken: set[int] = set()
        for position, slot in enumerate(labelled):
            assert slot.chosen is not None
            if slot is not slots[position]:
                problem = (
                    "this slot has no label, though a later one has, so the list is not known."
                )
                raise self.fault(slots[position].line, problem)
            if (action := slot.chosen[0]) >= actions:
                raise self._unknown(slot, actions, "the event's")
            if action in taken or (slot.included and action not in slot.included):
                why = "an earlier slot took it" if action in taken else "it names other actions"
                raise self.fault(slot.line, f"this slot cannot take action {action}: {why}.")
            taken.add(action)
            self._add(slot, position, 0 if is_restricted else actions, weight)
        self._unlabelled_slots += len(slots) - len(labelled) if labelled else 0
        self._end(is_labelled=bool(labelled))

    def _expect(self, *, slates: bool) -> None:
        if self._are_slates not in (None, slates):
            raise LineError("this file has both slates and conditional contextual bandit events.")
        self._are_slates = slates

    def _add(self, slot: Slot, position: int, candidates: int, weight: float) -> None:
        assert slot.chosen is not None and slot.cost is not None
        action, prob = slot.chosen
        reward = 0.0 - slot.cost
        self._cells += _ROW.pack(
            slot.line, self.count, position, action, reward, prob, candidates, weight
        )

    def _end(self, *, is_labelled: bool) -> None:
        self.count += 1
        self.skipped += not is_labelled

    def _unknown(self, slot: Slot, count: int, whose: str) -> InputError:
        assert slot.chosen is not None
        problem = f"action {slot.chosen[0]} is not among {whose} {count}, which count from 0."
        return self.fault(slot.line, problem)

    def fault(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def table(self) -> Table:
        records = np.frombuffer(self._cells, _RECORD)
        frame = pl.DataFrame({name: records[name].copy() for name in _COLUMNS})
        frame = frame.with_columns(pl.col("n_candidates").replace(0, None))
        if (frame["sample_weight"] == 1).all():
            frame = frame.drop("sample_weight")
        if self._are_slates:
            frame = frame.rename({"reward": "outcome"}).with_columns(slot_prob="draw_prob")
            notes = [
                "Vowpal Wabbit slates: the outcome is minus the cost. An action is a position "
                "among its slot's own, counted from 0."
            ]
        else:
            notes = [
                "Vowpal Wabbit conditional contextual bandit log: reward is minus cost. An action "
                "is the position of the chosen candidate, counted from 0."
            ]
        if self._unlabelled_slots:
            notes.append(f"Last slots left out, as they have no label: {self._unlabelled_slots:,}.")
        return Table(
            self.name,
            frame.lazy(),
            roles={"request": "event", "position": "position"},
            notes=tuple(notes),
            skipped=self.skipped,
            independent_slots=bool(self._are_slates),
            events=self.count,
        )
