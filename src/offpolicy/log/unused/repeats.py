"""Rows that were exported twice, as an unused id or timestamp shows."""

from dataclasses import replace

import numpy as np

from offpolicy.log.copies import Copies, equal_rows
from offpolicy.log.layout import Layout
from offpolicy.log.rows import Rows
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample

# A key of rows has at least this many values for each row, even if every row is there twice.
_KEY_SHARE = 0.45


def concerns(layout: Layout, name: Name) -> bool:
    if not layout.is_open("step") or layout.options.one_step:
        return False
    if layout.has_lists:
        return name.is_clock or (name.is_id and not (name.is_person or name.is_thing))
    if layout.one_step or (layout.has_episodes and "time" in layout.roles):
        return False
    spell = name.is_id and name.head in vocabulary.SPELLS
    return spell or not (name.is_person or name.is_thing or name.is_measure or name.is_row_number)


def check(sample: Sample, columns: list[Column]) -> list[Column]:
    if sample.layout.has_lists:
        sample = _a_row_for_each_request(sample)
        columns = [sample.column(column.label) for column in columns]
    keys = [column for column in columns if _may_be_key(sample, column)]
    for key in (*keys, *filter(None, [sample.role("time")])):
        _check_key(sample, key)
    return []


def _a_row_for_each_request(sample: Sample) -> Sample:
    """A copy under the same id fills a slot twice. One under a new id shows only in this."""
    layout, ids = sample.layout, sample.layout.roles["episode"]
    roles = {role: names for role, names in layout.roles.items() if role != "episode"}
    header = tuple(name for name in layout.header if name not in ids)
    rows = sample.rows.take(sample.starts).portable()
    alone = replace(layout, roles=roles, header=header, has_lists=False)
    return Sample(Rows(rows, alone), is_all=sample.is_all)


def _may_be_key(sample: Sample, column: Column) -> bool:
    name = column.name
    counts_steps = sample.layout.has_episodes and name.is_counter and not name.is_cyclic
    return name.is_id or name.is_clock or counts_steps or column.is_date


def _check_key(sample: Sample, key: Column) -> None:
    layout, values = sample.layout, key.codes
    if layout.has_episodes:
        values = sample.episode * (key.distinct + 1) + values
    elif key.distinct == len(sample):
        return
    order = np.argsort(values, kind="stable")
    order = order[key.codes[order] >= 0]
    first, second = order[:-1], order[1:]
    shared = values[first] == values[second]
    if not shared.any() or np.mean(~shared) < _KEY_SHARE:
        return
    present = [name for name in layout.header if name in sample.rows.frame.columns]
    names = [name for name in present if not Name.of(name).is_row_number]
    equal = equal_rows(sample.rows, names, first[shared], second[shared])
    # Chance is judged on what was done and earned, since ids and times differ by their nature.
    done = layout.columns_of(*layout.roles.keys() - {"time", "episode", "cluster"})
    copies = Copies.of(equal, equal_rows(sample.rows, done, first[~shared], second[~shared]))
    if copies.nearly_all:
        pair = int(equal.argmax())
        copy, original = (sample.rows.place(int(rows[shared][pair])) for rows in (second, first))
        raise copies.refusal(f"{copy} repeats {original}, with the same {key.label!r}")
