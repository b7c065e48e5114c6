"""What all of Vowpal Wabbit's log formats come to: a row for each labelled event."""

import struct
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.formats.table import LINE, Table
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError

CONTINUOUS = "this is a Vowpal Wabbit continuous-action (--cats) log, which cannot be evaluated."
TOUCHES = (
    "the label touches the '|', so Vowpal Wabbit takes it for a tag and ignores it. "
    "Put a space between them."
)
_COLUMNS = (LINE, "event", "action", "reward", "behavior_prob", "n_candidates", "sample_weight")
# Packed, a row takes 56 bytes; as a tuple it would take five times that.
_ROW = struct.Struct("qqqddqd")
_RECORD = np.dtype(
    [(name, code.replace("q", "i8")) for name, code in zip(_COLUMNS, _ROW.format, strict=True)]
)


class LineError(Exception):
    """What is wrong with the line being read. Whoever walks the file adds where."""


class Label(NamedTuple):
    action: int
    cost: float
    probability: float


def weight_of(pdrop: float) -> float:
    if not 0 <= pdrop < 1:
        raise LineError(f"pdrop is {pdrop}, which is not a probability.")
    return 1 / (1 - pdrop)


def parse_label(words: list[bytes]) -> Label | None:
    """The one `action:cost:probability` among these words. The others name further actions."""
    label = None
    has_costs = False
    for word in words:
        action, *numbers = word.split(b":")
        try:
            values = [float(number) for number in numbers]
        except ValueError:
            values = []
        if len(values) != len(numbers) or len(values) > 2 or not action:
            raise LineError(
                f"{shown_word(word)} is not a label of the form action:cost:probability."
            )
        has_costs = has_costs or bool(values)
        if len(values) == 2:
            if label is not None:
                raise LineError("two actions have a probability, but only one can be the chosen.")
            label = Label(int(action) if action.isdigit() and len(action) < 10 else 0, *values)
    if has_costs and label is None:
        raise LineError(
            "there is a cost but no probability, as in cost-sensitive (--csoaa) data. "
            "A contextual-bandit label is action:cost:probability."
        )
    return label


def shown_word(word: bytes) -> str:
    return repr(word[:60].decode(errors="replace"))


class Events:
    """Gathers a file's events, numbered as VW's predictions are."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0
        self.skipped = 0
        self._cells = bytearray()

    def add(
        self, line: int, action: int, cost: float, prob: float, candidates: int, weight: float = 1.0
    ) -> None:
        # `0.0 - cost`, because `-cost` would turn a cost of 0 into a reward of -0.
        self._cells += _ROW.pack(line, self.count, action, 0.0 - cost, prob, candidates, weight)
        self.count += 1

    def add_unlabelled(self) -> None:
        """An event with nothing to evaluate, for which VW still predicts."""
        self.count += 1
        self.skipped += 1

    def fault(self, line: int, problem: object) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def column(self, name: str) -> Array:
        """A view, which must be dropped before the next event is added."""
        return np.frombuffer(self._cells, _RECORD)[name]

    def table(self, *, by_position: bool) -> Table:
        """It has no rows if every event was skipped, which is no fault among other files."""
        frame = pl.DataFrame({name: self.column(name).copy() for name in _COLUMNS})
        if (frame["sample_weight"] == 1).all():
            frame = frame.drop("sample_weight")
        if by_position:
            numbering = "An action is the position of the chosen candidate, counted from 0."
        else:
            numbering = "Actions keep the file's numbers, counted from 1."
            frame = _with_listed_actions(frame)
        return Table(
            self.name,
            frame.lazy(),
            notes=(f"Vowpal Wabbit log: reward is minus cost. {numbering}",),
            skipped=self.skipped,
            one_step=True,
            first_action=0 if by_position else 1,
            events=self.count,
        )


def _with_listed_actions(frame: pl.DataFrame) -> pl.DataFrame:
    """A --cb line that lists several actions offers just those; any other offers all."""
    listed = pl.col("n_candidates")
    if not (frame["n_candidates"] > 1).any():
        return frame.drop("n_candidates")
    everything = pl.max_horizontal(listed.max(), pl.col("action").max())
    return frame.with_columns(pl.when(listed > 1).then(listed).otherwise(everything))
