"""Vowpal Wabbit's JSON and DSJSON. Only labels are decoded; the parser steps over features."""

from typing import Annotated, Any

import msgspec

from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.json_faults import JSON_ERRORS, json_fault
from offpolicy.formats.table import LINE, Table
from offpolicy.formats.vw import slot_json
from offpolicy.formats.vw.events import CONTINUOUS, Events, Label, LineError, parse_label, weight_of

_ABSENT = msgspec.Raw()


# VW reads the keys of a label in any letter case.
LabelObject = dict[str, Any]


class HasSlotsError(LineError):
    """The event is a slate, or a conditional contextual bandit's."""


class Candidate(msgspec.Struct, rename={"label": "_label"}, gc=False):
    label: str | LabelObject | None = None


class Context(msgspec.Struct, rename={"multi": "_multi", "slots": "_slots"}, gc=False):
    multi: list[Candidate] | None = None
    slots: msgspec.Raw = _ABSENT


_KEYS = {
    "index": "_labelIndex",
    "cost": "_label_cost",
    "probability": "_label_probability",
    "json_cost": "_label_Cost",
    "json_probability": "_label_Probability",
    "action": "_label_Action",
    "lower_action": "_label_action",
    "lower_index": "_labelindex",
    "label": "_label",
    "multi": "_multi",
    "context": "c",
    "skip_learn": "_skipLearn",
    "reward_value": "RewardValue",
    "slots": "_slots",
    "outcomes": "_outcomes",
    "continuous": "_label_ca",
}


class Event(msgspec.Struct, rename=_KEYS, gc=False):
    index: int | None = None
    cost: float | None = None
    probability: float | None = None
    json_cost: float | None = None
    json_probability: float | None = None
    action: int = 0
    lower_action: int = 0
    lower_index: int | None = None
    label: str | LabelObject | None = None
    multi: list[Candidate] | None = None
    # In plain JSON, "c" is a name that any feature may have.
    context: Context | list[msgspec.Raw] | str | float | bool | None = None
    pdrop: float = 0.0
    skip_learn: bool = False
    reward_value: msgspec.Raw = _ABSENT
    slots: msgspec.Raw = _ABSENT
    outcomes: msgspec.Raw = _ABSENT
    continuous: msgspec.Raw = _ABSENT


class Offer(msgspec.Struct, rename=_KEYS, gc=False):
    multi: list[msgspec.Raw]
    slots: None = None


class UsualEvent(msgspec.Struct, rename=_KEYS, gc=False):
    """A labelled DSJSON event with nothing special about it, which the decoder itself checks."""

    index: Annotated[int, msgspec.Meta(ge=0)]
    cost: float
    probability: float
    context: Offer
    pdrop: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    skip_learn: bool = False
    outcomes: None = None
    continuous: None = None


_decode_usual = msgspec.json.Decoder(UsualEvent).decode
_decode_any = msgspec.json.Decoder(Event).decode


def read(file: File, columns: Columns) -> Table:
    events = Events(file.name)
    for number, line in file.lines():
        try:
            event = _decode_usual(line)
        except JSON_ERRORS:
            pass
        else:
            offered = len(event.context.multi)
            if event.index < offered and not event.skip_learn:
                weight = 1 / (1 - event.pdrop)
                events.add(number, event.index, event.cost, event.probability, offered, weight)
                continue
        try:
            _add_line(events, number, line)
        except LineError as error:
            if isinstance(error, HasSlotsError) and not events.count:
                return slot_json.read(file)
            raise events.fault(number, error) from None
    return events.table(by_position=_lists_candidates(events))


def _lists_candidates(events: Events) -> bool:
    """Events with candidates number their actions from 0, and those without from 1."""
    listed = events.column("n_candidates") > 0
    if listed.any() and not listed.all():
        line = events.column(LINE)[listed != listed[0]][0]
        raise events.fault(line, "some events list their candidates in _multi and others do not.")
    return bool(listed.all())


def _add_line(events: Events, number: int, line: bytes) -> None:
    if line.startswith(b"["):  # a checkpoint
        events.skipped += 1
    elif line.strip():
        try:
            event = _decode_any(line)
        except JSON_ERRORS as error:
            raise LineError(json_fault(error)) from None
        candidates = _candidates(event)
        if event.skip_learn or event.pdrop == 1 or (event.reward_value and not candidates):
            events.skipped += 1
        else:
            _add_event(events, number, event, candidates)


def _candidates(event: Event) -> list[Candidate]:
    holder = event.context if isinstance(event.context, Context) and not event.multi else event
    if event.outcomes or event.slots or holder.slots:
        raise HasSlotsError("this event has slots, unlike those before it.")
    if event.continuous:
        raise LineError(CONTINUOUS)
    return holder.multi or []


def _add_event(events: Events, line: int, event: Event, candidates: list[Candidate]) -> None:
    cost = event.json_cost if event.cost is None else event.cost
    probability = event.json_probability if event.probability is None else event.probability
    action = event.action or event.lower_action
    position = event.lower_index if event.index is None else event.index
    if cost is None:
        labelled = [(i, each.label) for i, each in enumerate(candidates) if each.label]
        if event.label:
            labelled.append((-1 if position is None else position, event.label))
        if len(labelled) > 1:
            raise LineError("this event has more than one label.")
        if not labelled or (label := _label(labelled[0][1])) is None:
            if not candidates and events.column("n_candidates")[-1:].any():
                raise LineError("this event has neither a label nor candidates in _multi.")
            events.add_unlabelled()
            return
        position, (action, cost, probability) = labelled[0][0], label
    if probability is None:
        raise LineError("this event has a cost but no _label_probability.")
    if candidates:
        if position is None or not 0 <= position < len(candidates):
            raise LineError(
                f"_labelIndex must be the position, from 0, of one of the {len(candidates)} "
                "candidates in _multi."
            )
        action = position
    elif position is not None and event.label is None:
        raise LineError("this event has a _labelIndex but no candidates in _multi.")
    elif not 1 <= action < 2**32:
        raise LineError("without _multi, the label needs an action numbered from 1.")
    events.add(line, action, cost, probability, len(candidates), weight_of(event.pdrop))


def _label(label: str | LabelObject) -> Label | None:
    if isinstance(label, str):
        return parse_label(label.encode().split())
    fields = {key.lower(): value for key, value in label.items()}
    try:
        return msgspec.convert(
            [fields.get("action", 0), fields["cost"], fields["probability"]], Label
        )
    except (KeyError, msgspec.ValidationError):
        raise LineError("a _label needs numbers as its Cost, Probability and Action.") from None
