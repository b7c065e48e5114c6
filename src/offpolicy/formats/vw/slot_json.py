"""Slates and CCB in JSON and DSJSON, where `_outcomes` has a label for each of `_slots`."""

from typing import Annotated

import msgspec

from offpolicy.formats.file import File
from offpolicy.formats.json_faults import JSON_ERRORS, json_fault
from offpolicy.formats.table import Table
from offpolicy.formats.vw.events import LineError, weight_of
from offpolicy.formats.vw.slots import Slot, SlotEvents
from offpolicy.support.errors import InputError

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]

_KEYS = {
    "owner": "_slot_id",
    "cost": "_label_cost",
    "actions": "_a",
    "probabilities": "_p",
    "included": "_inc",
    "multi": "_multi",
    "slots": "_slots",
    "outcomes": "_outcomes",
    "context": "c",
    "skip_learn": "_skipLearn",
    "reward_value": "RewardValue",
}


class Action(msgspec.Struct, rename=_KEYS, gc=False):
    owner: Index | None = None


class Outcome(msgspec.Struct, rename=_KEYS, gc=False):
    """Of one slot. In plain JSON it is the slot's own object."""

    cost: float | None = None
    actions: Index | list[Index] | None = None
    probabilities: float | list[float] | None = None
    included: Index | list[Index] | None = None


class Context(msgspec.Struct, rename=_KEYS, gc=False):
    multi: list[Action] | None = None
    slots: list[Outcome] | None = None


class Event(Context, rename=_KEYS, gc=False):
    cost: float | None = None
    outcomes: list[Outcome] | None = None
    # In plain JSON, "c" is a name that any feature may have.
    context: Context | list[msgspec.Raw] | str | float | bool | None = None
    pdrop: float = 0.0
    skip_learn: bool = False
    reward_value: msgspec.Raw = msgspec.Raw()


_decode = msgspec.json.Decoder(Event).decode


def read(file: File) -> Table:
    events = SlotEvents(file.name)
    for number, line in file.lines():
        if line.startswith(b"["):  # a checkpoint
            events.skipped += 1
        elif line.strip():
            try:
                _add_event(events, number, _decode(line))
            except LineError as error:
                raise events.fault(number, error) from None
            except InputError:
                raise
            except JSON_ERRORS as error:
                raise events.fault(number, json_fault(error)) from None
    return events.table()


def _add_event(events: SlotEvents, line: int, event: Event) -> None:
    holder = event.context if isinstance(event.context, Context) and not event.multi else event
    actions, asked = holder.multi or [], holder.slots or []
    if event.skip_learn or event.pdrop == 1 or (event.reward_value and not actions):
        events.skipped += 1
        return
    outcomes = event.outcomes or asked
    if not actions or not outcomes:
        raise LineError("this event lacks the _multi or the _slots that the file's others have.")
    if asked and len(outcomes) > len(asked):
        raise LineError(f"this event has {len(asked)} _slots, but {len(outcomes)} _outcomes.")
    slots = [
        _slot(
            line, outcomes[i] if i < len(outcomes) else Outcome(), asked[i] if asked else Outcome()
        )
        for i in range(len(asked or outcomes))
    ]
    owners = [action.owner for action in actions if action.owner is not None]
    if owners or (event.cost is not None and all(slot.cost is None for slot in slots)):
        owners = owners if len(owners) == len(actions) else []
        events.add_slate(slots, owners, event.cost, weight_of(event.pdrop))
    else:
        events.add_ccb(slots, len(actions), weight_of(event.pdrop))


def _slot(line: int, outcome: Outcome, asked: Outcome) -> Slot:
    actions, probabilities, included = (
        [] if each is None else each if isinstance(each, list) else [each]
        for each in (outcome.actions, outcome.probabilities, asked.included or outcome.included)
    )
    if len(actions) != len(probabilities) or (outcome.cost is not None and not actions):
        raise LineError("a slot's label needs its actions in _a, and as many probabilities in _p.")
    chosen = (int(actions[0]), probabilities[0]) if actions else None
    return Slot(line, chosen, outcome.cost, [int(each) for each in included])
