"""An estimated behavior, moved to follow time and step as far as the log shows that it should.

Each action's probability is multiplied by a factor for each period, and the factors are scaled in
turn until every period expects as many of the action as it has. Factors are shared between states
where that suffices, since few states have the rows to show a ramp by themselves.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.models.change_points import Series
from offpolicy.support.arrays import Flags, Floats, Ints, divide, sum_by

# A series with fewer effective rows than this can show no change, and is not looked at.
_LEAST_TAKEN = 8
# Scaling stops once no period's count is off by more than this many standard errors.
_SETTLED, _MOST_SWEEPS = 0.01, 40
# A row of sample weight 0 counts for nothing, but its action did happen: it gets this share.
LEAST_SHARE = 1e-12


@dataclass(frozen=True)
class Contexts:
    """A context is one row, or all rows that share a state, a time and a step."""

    taken: Floats
    """[context, action]: the sum of sample weights."""
    typical_weight: Floats
    """Σ w² / Σ w over like observations, so that `taken` over this varies as a count does."""
    clocks: Mapping[str, Ints]
    """Each context's bin on each clock."""
    state: Ints | None = None


@dataclass(frozen=True)
class _Periods:
    """One way to share factors, cut into periods along one clock."""

    clock: str
    grouping: int
    """Its place among `_groupings`."""
    period: Ints
    """[group, bin]."""

    def of(self, groupings: Sequence[Ints], clocks: Mapping[str, Ints]) -> Ints:
        """[context, action]. A bin past all that were seen is in the last column."""
        bins = np.minimum(clocks[self.clock], self.period.shape[1] - 1)
        return np.asarray(self.period[groupings[self.grouping], bins[:, None]])


@dataclass(frozen=True)
class Drift:
    """What `followed` found: a factor for each period."""

    periods: tuple[_Periods, ...] = ()
    factors: tuple[Floats, ...] = ()

    @property
    def clocks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.clock for each in self.periods))

    def applied(self, probs: Floats, clocks: Mapping[str, Ints]) -> Floats:
        """To any rows, if it was found for contexts without states."""
        groupings = [*_groupings(None, probs)]
        for periods, factors in zip(self.periods, self.factors, strict=True):
            probs = probs * factors[periods.of(groupings, clocks)]
        return divide(probs, probs.sum(axis=1, keepdims=True))


def followed(contexts: Contexts, probs: Floats) -> tuple[Floats, Drift]:
    """The probabilities [context, action] after following the clocks, and how they were moved."""
    groupings = [*_groupings(contexts.state, probs)]
    keys = [] if contexts.state is None else [groupings[-1]]
    factors = [np.ones(key.max() + 1) for key in keys]
    first, found = len(keys), []
    for name, bins in contexts.clocks.items():
        for number, grouping in enumerate(groupings):
            series, is_kept = _series(contexts, probs, grouping, bins)
            if series.departs():
                found.append(_Periods(name, number, _period_table(series, is_kept)))
                keys.append(found[-1].of(groupings, contexts.clocks))
                factors.append(np.ones(found[-1].period.max() + 1))
                probs = _scaled(contexts, probs, keys, factors)
    return probs, Drift(tuple(found), tuple(factors[first:]))


def _period_table(series: Series, is_kept: Flags) -> Ints:
    """[group, bin], with a further bin that stands for any that no context is in."""
    periods = series.periods()
    # The groups that were not looked at have one period, after all the others.
    table = np.full((len(is_kept), periods.shape[1] + 1), periods.max() + 1)
    table[is_kept, :-1] = periods
    table[:, -1] = periods.max() + 2
    return table


def _groupings(state: Ints | None, probs: Floats) -> Iterator[Ints]:
    """[context, action]: ways to share a factor. By action, by its rank, and by state and action.

    Ranks follow a policy that grows more or less greedy, whatever its favorite in each state.
    """
    actions = np.arange(probs.shape[1])
    yield np.broadcast_to(actions, probs.shape)
    if state is None or state.any():
        yield np.argsort(np.argsort(probs.astype(np.float32), axis=1, kind="stable"), axis=1)
        if state is not None:
            yield state[:, None] * len(actions) + actions


def _series(contexts: Contexts, probs: Floats, grouping: Ints, bins: Ints) -> tuple[Series, Flags]:
    """The series, and which groups have the rows for one."""
    taken = divide(contexts.taken, contexts.typical_weight)
    chance = divide(probs, contexts.typical_weight)
    chance = divide(chance, chance.sum(axis=1, keepdims=True))
    offered = taken.sum(axis=1, keepdims=True) * (chance > 0)

    is_kept = sum_by(grouping.ravel(), taken.ravel()) >= _LEAST_TAKEN
    shape = int(is_kept.sum()), int(bins.max()) + 1
    size = shape[0] * shape[1]
    first = np.where(is_kept, (is_kept.cumsum() - 1) * shape[1], size)
    place = np.minimum(first[grouping] + bins[:, None], size)
    expected = offered * chance
    sums = (
        sum_by(place.ravel(), each.ravel(), size + 1)[:size].reshape(shape)
        for each in (taken, expected, offered, expected * (1 - chance))
    )
    return Series(*sums), is_kept


def _scaled(
    contexts: Contexts, probs: Floats, keys: Sequence[Ints], factors: Sequence[Floats]
) -> Floats:
    """Iterative proportional fitting, to the counts under each key. It updates their factors."""
    rows = contexts.taken.sum(axis=1, keepdims=True)
    totals = [sum_by(key.ravel(), contexts.taken.ravel()) for key in keys]
    weight = float(np.mean(contexts.typical_weight, where=contexts.typical_weight > 0))
    for _ in range(_MOST_SWEEPS):
        off = 0.0
        for key, total, factor in zip(keys, totals, factors, strict=True):
            expected = sum_by(key.ravel(), (rows * probs).ravel())
            off = max(off, divide(np.abs(total - expected), np.sqrt(weight * expected)).max())
            factor[: len(total)] *= divide(total, expected, 1.0)
            probs = probs * divide(total, expected)[key]
            probs = divide(probs, probs.sum(axis=1, keepdims=True))
        if off < _SETTLED:
            break
    return probs
