"""Vowpal Wabbit's text formats: --cb with a line for each event, --cb_adf with a paragraph."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import polars as pl

from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table
from offpolicy.formats.vw.events import (
    CONTINUOUS,
    TOUCHES,
    Events,
    Label,
    LineError,
    parse_label,
)

_OTHER_PROBLEMS = {
    b"ccb": "this is a conditional contextual bandit event. For those, pass --format vw-ccb.",
    b"slates": "this is a slate. For those, pass --format vw-slates.",
    b"ca": CONTINUOUS,
}


def read_cb(file: File, columns: Columns) -> Table:
    events = Events(file.name)
    leading = array("q")  # the bare action that opens a labelled line, where one does
    named_twice = lists_more = False
    for number, line in file.lines():
        if line.isspace():
            continue
        try:
            words = _label_words(line)
            label = parse_label(words)
            if words[:1] == [b"shared"] or (label is not None and label.action < 1):
                raise LineError(
                    "--cb actions are whole numbers from 1. If each event is a paragraph with a "
                    "line for each candidate, pass --format vw-cb-adf."
                )
        except LineError as error:
            raise events.fault(number, error) from None
        if label is None:
            events.add_unlabelled()
            continue
        events.add(number, *label, len(words))
        if words[0].isdigit() and len(words[0]) < 10:
            leading.append(int(words[0]))
            named_twice = named_twice or any(w.partition(b":")[0] == words[0] for w in words[1:])
            lists_more = lists_more or len(words) > 2
    # A line that lists its actions opens with the chosen one at times, and names none twice.
    if leading and len(leading) == len(events.column("action")) and (named_twice or not lists_more):
        events.column("n_candidates")[:] -= 1
        return _with_evaluated_policy(events.table(by_position=False), pl.Series(leading))
    return events.table(by_position=False)


def _with_evaluated_policy(table: Table, actions: pl.Series) -> Table:
    """For `vw --eval`, each line opens with the action that another policy would take."""
    frame = table.frame.with_columns(eval_action=actions).with_columns(
        target_prob=(pl.col("eval_action") == pl.col("action")).cast(pl.Float64)
    )
    note = (
        "As in vw --eval, each line opens with the action of the policy to evaluate. That is the "
        "column eval_action, and the target unless you give another."
    )
    return replace(table, frame=frame, notes=(*table.notes, note))


def read_cb_adf(file: File, columns: Columns) -> Table:
    events = Events(file.name)
    for is_gap, paragraph in groupby(file.lines(), key=lambda item: item[1].isspace()):
        if not is_gap:
            _add_paragraph(events, paragraph)
    return events.table(by_position=True)


def _add_paragraph(events: Events, lines: Iterator[tuple[int, bytes]]) -> None:
    chosen: tuple[int, int, Label] | None = None
    candidates = 0
    for number, line in lines:
        try:
            words = _label_words(line)
            if words[:1] == [b"shared"]:
                if candidates:
                    raise LineError("'shared' must open an event. Is a blank line missing above?")
                continue
            if (label := parse_label(words)) is not None:
                if chosen is not None:
                    raise LineError(
                        f"this event has a label already, on line {chosen[0]}. Is a blank line "
                        "missing between them? If each line is an event, pass --format vw-cb."
                    )
                chosen = number, candidates, label
        except LineError as error:
            raise events.fault(number, error) from None
        candidates += 1
    if chosen is not None:
        number, position, label = chosen
        events.add(number, position, label.cost, label.probability, candidates)
    elif candidates:
        events.add_unlabelled()
    else:
        events.skipped += 1


def _label_words(line: bytes) -> list[bytes]:
    """The words before the features, less the tag: a last one that is quoted or touches the bar."""
    start, bar, _ = line.partition(b"|")
    words = start.split()
    if words and words[0] in _OTHER_PROBLEMS and (len(words) > 1 or start[-1:].isspace()):
        raise LineError(_OTHER_PROBLEMS[words[0]])
    if not bar and words[:1] != [b"shared"] and b":" not in start:
        raise LineError("this is not a Vowpal Wabbit example: it has neither label nor '|'.")
    if not words or words == [b"shared"]:
        return words
    if bar and not start[-1:].isspace():
        if words[-1].count(b":") == 2 and len(words) == 1:
            raise LineError(TOUCHES)
        return words[:-1]
    return words[:-1] if words[-1].startswith(b"'") else words
