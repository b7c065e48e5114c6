"""An id with a counter beside it, in a log that has no episode column."""

import numpy as np

from offpolicy.log.layout import Layout, naming
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.arrays import Ints
from offpolicy.support.errors import InputError

# No two rows of one id have the same count. Chance must have given this many such pairs, so that
# it gives none once in 160,000 logs; and a twentieth of them may be there, as copies.
LEAST_EXPECTED, STRAYS = 12, 0.05
# Less will do if every id's rows lie together and count up from the same start: this many steps.
_LEAST_STEPS = 4
# The days of a week, the months, the hours and the minutes.
_CYCLES = (7, 12, 24, 60)


def concerns(layout: Layout, name: Name) -> bool:
    if layout.has_episodes or layout.one_step or "episode" in layout.declined:
        return False
    return not name.is_measure


def check(sample: Sample, columns: list[Column]) -> list[Column]:
    counters = [column for column in columns if _may_count(column)]
    ids = [
        column
        for column in columns
        if any(_may_pair(column, counter) for counter in counters)
        and 1 < column.distinct < len(sample)
    ]
    # In a full grid either column counts within the other, so the likelier pair is tried first.
    ids.sort(key=lambda c: (not (c.name.is_person or c.name.is_id), c.name.is_counter, -c.distinct))
    counters.sort(key=lambda column: not column.name.is_counter)
    for group in ids:
        for counter in counters:
            if _may_pair(group, counter) and _counts_within(group.codes, counter.codes):
                raise _refusal(sample.layout, group.label, counter)
    return [] if sample.is_all else _may_be_at_first_step(sample, columns)


def _may_be_at_first_step(sample: Sample, columns: list[Column]) -> list[Column]:
    """Ids that have yet to repeat beside a counter that has yet to move: a log sorted by step."""
    waiting = [c for c in columns if _is_at_origin(c)]
    return [
        column
        for column in columns
        if any(_may_pair(column, counter) for counter in waiting) and column.distinct == len(sample)
    ]


def _is_at_origin(column: Column) -> bool:
    if not _is_named_to_count(column.name) or (values := column.whole_numbers) is None:
        return False
    return bool(values[0] in (0, 1) and (values == values[0]).all())


def _is_named_to_count(name: Name) -> bool:
    """False where the name rules that out."""
    if name.is_thing and not name.is_numbered:
        return False
    return not (name.is_person or (name.is_id and not name.is_counter))


def _may_count(column: Column) -> bool:
    name = column.name
    if not _is_named_to_count(name):
        return False
    if (values := column.whole_numbers) is None or np.isnan(values).any():
        return False
    if name.is_counter:
        return column.distinct > 1
    low, high = values.min(), values.max()
    return bool(low in (0, 1) and low < high == low + column.distinct - 1)


def _may_pair(group: Column, counter: Column) -> bool:
    name = group.name
    if group is counter or name.is_row_number or group.is_fractional:
        return False
    if name.is_person or name.head in vocabulary.SPELLS or (name.is_id and not name.is_thing):
        return True
    is_calendar = group.is_date or name.is_counter or name.is_clock
    if is_calendar or group.flags is not None:
        return False
    # Hours go round and rows are numbered afresh, whatever lies beside them.
    if counter.name.is_cyclic or counter.name.is_row_number:
        is_cycle = counter.distinct in _CYCLES
        return not (name.is_thing or is_cycle or group.is_words) and group.distinct > max(_CYCLES)
    return counter.name.is_counter or counter.distinct > 2 or not group.is_words


def _counts_within(group: Ints, count: Ints) -> bool:
    if group.min() < 0:
        group, count = group[group >= 0], count[group >= 0]
    sizes, frequencies = np.bincount(group), np.bincount(count)
    if len(sizes) * len(frequencies) < len(group) / 2:
        return False  # There are too few counts to go round.
    found, by_chance = collisions(group, count)
    goes_on = group[1:] == group[:-1]
    if by_chance < LEAST_EXPECTED:
        together = np.count_nonzero(~goes_on) + 1 == len(sizes)
        in_turn = count[0] == 0 and (count[1:] == np.where(goes_on, count[:-1] + 1, 0)).all()
        return bool(together and in_turn and goes_on.sum() >= _LEAST_STEPS)
    return found <= STRAYS * by_chance


def collisions(group: Ints, count: Ints) -> tuple[float, float]:
    """How many pairs of rows share both an id and a count, and how many would by chance."""
    sizes, frequencies = np.bincount(group), np.bincount(count)
    by_chance = _pairs(sizes) * _pairs(frequencies) / max(_pairs(np.array([len(group)])), 1)
    both = np.sort(group * len(frequencies) + count)
    bounds = np.flatnonzero(np.concatenate([[True], both[1:] != both[:-1], [True]]))
    return _pairs(np.diff(bounds)), by_chance


def _pairs(sizes: Ints) -> float:
    return float(sizes @ (sizes - 1)) / 2


def _refusal(layout: Layout, group: str, counter: Column) -> InputError:
    assert counter.numbers is not None
    role = "step" if np.ptp(counter.numbers) + 1 == counter.distinct else "time"
    return InputError(
        f"{layout.name} has no episode column, yet its column {group!r} repeats, and "
        f"{counter.label!r} counts the rows of each. If they follow one another, pass "
        f"{naming('episode', group)} {naming(role, counter.label)}. If they only belong "
        f"together, pass {naming('cluster', group)}. "
        "If each row stands alone, pass --one-step (one_step=True)."
    )
