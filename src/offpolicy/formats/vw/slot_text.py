"""Slates and CCB as text: a paragraph for each event, of a shared line, actions and slots."""

from collections.abc import Iterator
from itertools import groupby

from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table
from offpolicy.formats.vw.events import TOUCHES, LineError, shown_word
from offpolicy.formats.vw.slots import Slot, SlotEvents

_PARTS = (b"shared", b"action", b"slot")
_FORMS = {
    b"slates": "'slates shared COST', 'slates action SLOT' or 'slates slot ACTION:PROBABILITY'",
    b"ccb": "'ccb shared', 'ccb action' or 'ccb slot ACTION:COST:PROBABILITY'",
}
# Any whole number of this many digits fits in 32 bits.
_MOST_DIGITS = 9


def read(file: File, columns: Columns) -> Table:
    events = SlotEvents(file.name)
    for is_gap, paragraph in groupby(file.lines(), key=lambda item: item[1].isspace()):
        if not is_gap:
            _add_paragraph(events, paragraph)
    return events.table()


def _add_paragraph(events: SlotEvents, lines: Iterator[tuple[int, bytes]]) -> None:
    kind, first, cost = None, 0, None
    owners: list[int] = []
    slots: list[Slot] = []
    for number, line in lines:
        try:
            own, part, label = _words(line)
            if kind not in (None, own) or (part == b"shared" and kind is not None):
                raise LineError("this line opens another event. Is a blank line missing above?")
            if part == b"action" and slots:
                raise LineError("actions come before slots. Is a blank line missing above?")
            kind, first = own, first or number
            if part == b"slot":
                slots.append(_slot(number, kind, label))
            elif part == b"action":
                (owner,) = label if kind == b"slates" else (*label, b"0")
                owners.append(_index(owner))
            elif label:
                if kind != b"slates" or len(label) > 1:
                    raise ValueError
                cost = float(label[0])
        except LineError as error:
            raise events.fault(number, error) from None
        except ValueError:
            start = shown_word(line.partition(b"|")[0].strip())
            raise events.fault(number, f"{start} is not of the form {_FORMS[own]}.") from None
    try:
        if not owners or not slots:
            raise LineError("this event lacks its actions or its slots. Is a blank line too many?")
        if kind == b"slates":
            events.add_slate(slots, owners, cost)
        else:
            events.add_ccb(slots, len(owners))
    except LineError as error:
        raise events.fault(first, error) from None


def _words(line: bytes) -> tuple[bytes, bytes, list[bytes]]:
    """The problem, the part of the event, and the label without its tag."""
    start, bar, _ = line.partition(b"|")
    words = start.split()
    if len(words) < 2 or words[0] not in _FORMS or words[1] not in _PARTS:
        raise LineError("each line must open with slates or ccb, and then shared, action or slot.")
    kind, part, *label = words
    if label and bar and not start[-1:].isspace():
        if len(label) == 1 and label[0][:1] in b"-.0123456789":
            raise LineError(TOUCHES)
        return kind, part, label[:-1]
    return kind, part, label[:-1] if label and label[-1].startswith(b"'") else label


def _slot(line: int, kind: bytes, label: list[bytes]) -> Slot:
    """Only the first action of a label was chosen. The rest of its distribution is passed over."""
    slot = Slot(line, None)
    for word in label:
        if b":" not in word and kind == b"ccb" and not slot.included:
            slot = slot._replace(included=[_index(each) for each in word.split(b",")])
            continue
        action, *costs, probability = word.partition(b",")[0].split(b":")
        if slot.chosen is not None or len(costs) != (kind == b"ccb"):
            raise ValueError
        cost = float(costs[0]) if costs else None
        slot = slot._replace(chosen=(_index(action), float(probability)), cost=cost)
    return slot


def _index(word: bytes) -> int:
    if not word.isdigit() or len(word) > _MOST_DIGITS:
        raise ValueError
    return int(word)
