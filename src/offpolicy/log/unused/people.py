"""An id of people that repeats across episodes, which are then not independent."""

import numpy as np

from offpolicy.log.episodes import lacks_episodes
from offpolicy.log.layout import Layout, naming
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.arrays import Floats, Ints
from offpolicy.support.errors import InputError

# With fewer values than this, `member` holds tiers and `subject` holds school subjects. It goes
# for ids of we know not what, too.
_LEAST_PEOPLE = 8
# However small the log, this many values are kinds, such as "new" and "returning".
_FEW_KINDS = 3
# A column whose name says nothing needs more values than a month has days.
_LEAST_UNNAMED_PEOPLE = 32
# An id that is the same in this many episodes, and in all, names the log and not a person.
_LEAST_CONSTANT = 20
# How many standard errors alike the episodes of one id must be, where its name says nothing.
_ALIKE = 5.0
# Neighboring values of a measurement earn alike; ids do not. This is the most that their likeness
# may be, as a share of that within a value.
_SMOOTH = 0.35
# A tenth of ids end in 0. Where this share of the values do, they are rounded amounts.
_ROUND = 0.3


def concerns(layout: Layout, name: Name) -> bool:
    if layout.one_step or not layout.is_open("cluster"):
        return False
    if name.is_person:
        return True
    if name.is_measure or name.is_thing or name.is_clock or name.is_row_number or name.is_weight:
        return False
    return name.is_id or name.head in vocabulary.SPELLS or not (name.is_counter or name.is_ending)


def check(sample: Sample, columns: list[Column]) -> list[Column]:
    unsettled = []
    for column in columns:
        name = column.name
        if column.is_fractional or not (name.is_id or name.is_person or _may_be_unnamed(column)):
            continue
        if (ids := sample.per_episode(column.codes)) is None:
            continue
        filled = int(np.count_nonzero(ids >= 0))
        if column.distinct < filled and _ties_episodes(sample, column, ids, filled):
            raise _refusal(sample.layout, column.label)
        one_step_id = name.is_id and not sample.layout.has_episodes
        may_return = column.distinct == filled and (name.is_person or one_step_id)
        may_change = column.distinct == 1 and name.is_person and column.flags is None
        if may_return or may_change:
            unsettled.append(column)
    return unsettled


def _may_be_unnamed(column: Column) -> bool:
    if column.flags is not None or column.is_date:
        return False
    if (values := column.numbers) is None:
        return column.is_tokens and column.distinct >= _LEAST_UNNAMED_PEOPLE
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (low >= 0 and high - low >= _LEAST_UNNAMED_PEOPLE - 1):
        return False
    return column.distinct >= _LEAST_UNNAMED_PEOPLE


def _ties_episodes(sample: Sample, column: Column, ids: Ints, episodes: int) -> bool:
    name, distinct = column.name, column.distinct
    if name.is_person:
        return _holds_people(sample, column, episodes)
    if distinct < _LEAST_PEOPLE:
        return False
    runs = 1 + np.count_nonzero(ids[1:] != ids[:-1])
    looks_like_id = name.is_id or column.is_tokens
    lie_like_episodes = looks_like_id and runs == distinct and not sample.layout.has_episodes
    is_plain_number = column.numbers is not None and not name.is_id
    if not lie_like_episodes:
        if not any(_are_alike(ids, each, is_plain_number) for each in sample.residuals):
            return False
        if is_plain_number and not _is_spread_like_ids(column):
            return False
    return not _names_a_role(sample, column)


def _holds_people(sample: Sample, column: Column, episodes: int) -> bool:
    """Whether a column that is named for people tells them apart, and not their kinds."""
    name, distinct = column.name, column.distinct
    if distinct == 1:
        return name.is_id and episodes < _LEAST_CONSTANT and not sample.layout.has_episodes
    if name.head in vocabulary.ALSO_KINDS:
        least = _LEAST_PEOPLE if name.is_id else _LEAST_UNNAMED_PEOPLE
        return distinct >= min(least, max(episodes / 4, _FEW_KINDS + 1)) and not column.is_words
    if name.is_id:
        return True
    if column.flags is not None or (column.is_date and column.numbers is None):
        return False
    few_are_people = name.head in ("user", "patient") or column.numbers is None
    if few_are_people and not column.is_words:
        return True
    if column.is_words and distinct <= _FEW_KINDS < episodes / distinct:
        return False
    return distinct >= min(_LEAST_PEOPLE, episodes / 4)


def _names_a_role(sample: Sample, column: Column) -> bool:
    """Whether it is the action or the state under another name."""
    for role in filter(None, (sample.role("action"), sample.role("state"))):
        if role.distinct == column.distinct:
            both = role.codes * (column.distinct + 1) + column.codes
            if len(np.unique(both)) == column.distinct:
                return True
    return False


def _is_spread_like_ids(column: Column) -> bool:
    """Ids have many digits or fill their range, where measurements thin out toward its ends."""
    assert column.numbers is not None
    values, counts = np.unique(column.numbers[column.codes >= 0], return_counts=True)
    if values[0] >= 1000:
        return bool(np.mean(values % 10 == 0) < _ROUND)
    from_the_start = values[0] % 100 <= 1 + 4 * np.ptp(values) / len(values)
    quarters = np.histogram(values, 4, weights=counts)[0]
    return bool(from_the_start and quarters.min() >= quarters.max() / 3)


def _are_alike(ids: Ints, residuals: Floats, is_plain_number: bool) -> bool:
    """Whether the products of residuals within an id add up to more than chance gives."""
    ids, residuals = ids[ids >= 0], residuals[ids >= 0]
    squares = np.square(residuals := residuals - residuals.mean())
    sizes, sums, own = (np.bincount(ids, each) for each in (None, residuals, squares))
    products, pairs = float(np.sum(sums**2 - own)), float(sizes @ (sizes - 1))
    # The larger of the variances under shuffling and under changes of sign: rare clicks need both.
    variance = 2 * max(pairs * squares.mean() ** 2, np.sum(own**2) - np.sum(squares**2))
    if not products > _ALIKE * np.sqrt(variance):
        return False
    between_neighbors = (sums[1:] @ sums[:-1]) / (sizes[1:] @ sizes[:-1])
    return not is_plain_number or bool(between_neighbors < _SMOOTH * products / pairs)


def _refusal(layout: Layout, label: str) -> InputError:
    if not layout.has_episodes:
        return lacks_episodes(layout, f"its column {label!r} repeats", label)
    episodes = f"{layout.episode_word}s"
    return InputError(
        f"{layout.name}: the column {label!r} repeats across {episodes}, like an id of people. One "
        f"person's {episodes} are not independent, and the intervals must allow for that: pass "
        f"{naming('cluster', label)}. If all {episodes} are independent, pass --column cluster= "
        "with nothing after the sign."
    )
