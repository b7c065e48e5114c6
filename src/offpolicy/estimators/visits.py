"""Sums over visits to states, or to pairs of state and action. Those of separate episodes add."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.extent import hull
from offpolicy.kernels.codes import dense_codes
from offpolicy.kernels.episodes import walk
from offpolicy.kernels.scaled import ZERO_LEVEL, unscaled
from offpolicy.kernels.visits import COLUMNS, PEAK, powers, sum_visits
from offpolicy.log.labels import ONE_KEY, shared_labels
from offpolicy.log.log import Block
from offpolicy.support.arrays import Floats, Ints, frozen, sum_by
from offpolicy.support.threads import BLOCK_ROWS


@dataclass(frozen=True)
class Sampling:
    by_action: bool
    weighted: bool
    first_only: bool
    complete_tails: bool
    limit: int = 0
    """Episodes of this length count as cut, even if they terminate."""


@dataclass(frozen=True)
class Visits:
    """A cell is a state, an action (0 in a V table), and the last state of a cut episode or -1."""

    sampling: Sampling
    states: pl.Series
    actions: pl.Series
    cells: Ints
    """[3, cell]: positions among the labels."""
    levels: Ints
    sums: Floats
    """[cell, column], in the columns of the kernel."""
    returns: tuple[float, float]

    @staticmethod
    def of(case: Case, sampling: Sampling) -> "Visits":
        log = case.log
        size = len(log.pairs.cells if sampling.by_action else log.states.keys)
        # A cluster must lie within one block, and a block should outweigh its own table.
        rows = log.steps if log.clustered else max(2 * BLOCK_ROWS, 32 * size)
        return Visits.total(
            [*case.over_blocks(lambda block: _visits(case, block, sampling, size), rows)]
        )

    def __add__(self, other: "Visits") -> "Visits":
        return Visits.total([self, other])

    @staticmethod
    def total(parts: list["Visits"]) -> "Visits":
        if len(parts) == 1:
            return parts[0]
        named = [(p.states, np.append(p.cells[0], p.cells[2][p.cells[2] >= 0])) for p in parts]
        states, state_of = shared_labels(named)
        actions, action_of = shared_labels([(part.actions, part.cells[1]) for part in parts])
        cells = np.hstack(
            [
                [state[part.cells[0]], action[part.cells[1]], np.append(state, -1)[part.cells[2]]]
                for part, state, action in zip(parts, state_of, action_of, strict=True)
            ]
        )
        pair = dense_codes(cells[0] * len(actions) + cells[1])[0]
        cell, distinct = dense_codes(pair * (len(states) + 1) + cells[2] + 1)
        merged = np.empty((3, len(distinct)), np.int64)
        merged[:, cell] = cells
        levels, sums = (
            np.concatenate([getattr(p, name) for p in parts]) for name in ("levels", "sums")
        )
        top, sums = in_common_units(cell, levels, sums, parts[0].sampling)
        returns = hull(*(end for part in parts for end in part.returns))
        return Visits(parts[0].sampling, states, actions, merged, top, added(cell, sums), returns)


def in_common_units(
    code: Ints, levels: Ints, sums: Floats, sampling: Sampling
) -> tuple[Ints, Floats]:
    """Each code's highest level, and every cell's sums in the units of its code's."""
    top = np.full(int(code.max()) + 1, ZERO_LEVEL)
    np.maximum.at(top, code, levels)
    if (lower := levels - top[code]).any():
        sums = unscaled(sums, lower[:, None] * powers(sampling.weighted)[:COLUMNS])
    return top, sums


def added(code: Ints, sums: Floats) -> Floats:
    """The sums of each code's cells. Peaks do not add: the highest stands."""
    total = np.array([sum_by(code, column) for column in sums.T])
    total[PEAK] = 0
    np.maximum.at(total[PEAK], code, sums[:, PEAK])
    return total.T


def _visits(case: Case, block: Block, sampling: Sampling, size: int) -> Visits:
    log, batch = case.log, case.batch(block)
    state = log.states.codes[block.rows]
    codes = log.pairs.codes(block.rows) if sampling.by_action else state
    cut = batch.cut | (block.lengths == sampling.limit)
    cut = frozen(cut & sampling.complete_tails, np.bool_)
    ratio, levels, reward, discounts = (
        batch.ratio,
        batch.levels,
        case.reward[block.rows],
        np.empty(0),
    )
    keys, last_states = np.arange(size), np.full(size, -1)
    if cut.any():
        # The last state's value stands in for the last row: for its ratio, and for its reward.
        last = batch.starts[1:] - 1
        ratio, reward, at_cut = ratio.copy(), reward.astype(np.float64), np.zeros(len(ratio))
        ratio[last[cut]], reward[last[cut]], at_cut[last[cut]] = 1.0, 0.0, 1.0
        levels = frozen(levels * (at_cut == 0), np.int64) if len(levels) else levels
        discounts = walk(batch.starts, ratio, levels, at_cut, case.gamma, backward=True)[2]
        width, ends = len(log.states.keys) + 1, np.where(cut, state[last].astype(np.int64) + 1, 0)
        combined = np.multiply(codes, width, dtype=np.int64) + np.repeat(ends, block.lengths)
        codes, cells = dense_codes(combined, size * width)
        keys, last_states = cells // width, cells % width - 1
    mantissas, levels, returns = walk(
        batch.starts, ratio, levels, reward, case.gamma, backward=True
    )

    units = np.arange(0 if sampling.first_only else len(cut))
    if log.clustered and log.units is not None:
        units = log.units[block.episodes]
    sums, marks = np.zeros((len(keys), COLUMNS + 3)), np.full((len(keys), 3), ZERO_LEVEL)
    sum_visits(
        batch.starts,
        mantissas,
        levels,
        returns,
        discounts,
        frozen(codes, np.int64),
        batch.sample_weight,
        cut,
        frozen(units, np.int64),
        int(sampling.by_action),
        sampling.first_only,
        powers(sampling.weighted),
        sums,
        marks,
    )
    seen = np.flatnonzero(marks[:, 1] >= 0)
    keys, actions = keys[seen], log.actions.keys if sampling.by_action else ONE_KEY
    pair = (
        (log.pairs.state[keys], log.pairs.action[keys]) if sampling.by_action else (keys, 0 * keys)
    )
    return Visits(
        sampling,
        log.states.keys,
        actions,
        np.array([*pair, last_states[seen]]),
        marks[seen, 0],
        sums[seen, :COLUMNS],
        (float(returns.min()), float(returns.max())),
    )
