"""A bounded sample of a log's rows, with what is needed to judge the columns that were left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.kernels.codes import hashed_groups
from offpolicy.kernels.episodes import trace_back
from offpolicy.log.cells import as_text
from offpolicy.log.labels import match
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows
from offpolicy.models.clocks import step_phases, uncoded
from offpolicy.models.row_weights import row_counts, row_weights
from offpolicy.policies.propensities import Policy, Propensities
from offpolicy.support.arrays import Floats, Ints, frozen

# More rows find weaker confounders, and take longer. A wide log gets fewer, within these bounds.
_ROWS, _MOST_CELLS = (5_000, 50_000), 2_000_000
# With more actions than this, only the logged one's probability is kept.
_MOST_ACTIONS = 32
# The draw must not follow the hash by which episodes fall into folds.
_SEED, _HASHES = 1 << 41, 1 << 32


@dataclass(frozen=True)
class RowSample:
    """The rows of least hash, in the order of that: the same however the log is cut into parts."""

    facts: pl.DataFrame
    """hash, position, unit, weight, count, state, action, phase, prob."""
    columns: pl.DataFrame
    """The log's own."""
    chances: Floats
    """[row, action]: the behavior's probabilities. It has no columns if they are not known."""
    outcomes: Floats
    """[row, reward column, 2]: the reward, and the return from this row on."""
    most: int

    @staticmethod
    def of(
        names: Sequence[str], behavior: Policy, actions: pl.Series, gamma: float, log: Log
    ) -> "RowSample":
        most = int(np.clip(_MOST_CELLS // len(names), *_ROWS))
        rows, hashes = _least_hashed(log, most)
        episode = np.searchsorted(log.starts, rows, side="right") - 1
        positions = log.rows.positions(rows)
        # Phases and returns need whole episodes. The first keeps their log from being empty.
        held = np.zeros(log.episodes, np.bool_)
        held[0] = held[episode] = True
        around = log.take(np.flatnonzero(held))
        within = around.starts[held.cumsum()[episode] - 1] + rows - log.starts[episode]

        propensities, chosen = behavior.score(around, behavior=True), log.rows.take(rows)
        state = pl.repeat("", len(rows), eager=True)
        if log.has("state"):
            state = as_text(log.states.keys).gather(log.states.codes[rows])
        facts = {
            "hash": hashes,
            "position": positions,
            "unit": positions if log.units is None else log.units[episode],
            "weight": row_weights(around)[within],
            "count": row_counts(around)[within],
            "state": state,
            "action": match(log.actions.keys, actions, "the log")[log.actions.codes[rows]],
            "phase": step_phases(around)[within],
            "prob": propensities.probabilities(within),
        }
        frame = pl.DataFrame(facts)
        columns = pl.DataFrame([_cells(chosen, name) for name in names])
        outcomes = np.stack([_outcomes(around, name, gamma)[within] for name in log.rewards], 1)
        chances = _chances(propensities, within, actions, frame)
        return RowSample(frame, columns, chances, outcomes, most)._cut()

    def __add__(self, other: "RowSample") -> "RowSample":
        return RowSample(
            pl.concat([self.facts, other.facts], how="vertical_relaxed"),
            pl.concat([self.columns, other.columns], how="vertical_relaxed"),
            np.concatenate([self.chances, other.chances]),
            np.concatenate([self.outcomes, other.outcomes]),
            self.most,
        )._cut()

    def _cut(self) -> "RowSample":
        kept = np.lexsort([self.facts[name].to_numpy() for name in ("position", "hash")])
        kept = kept[: self.most]
        return RowSample(
            self.facts[kept], self.columns[kept], self.chances[kept], self.outcomes[kept], self.most
        )


def _least_hashed(log: Log, most: int) -> tuple[Ints, Ints]:
    """Among the rows that have weight, the `most` of least hash and any ties; and their hashes."""
    rows = hashes = np.zeros(0, np.int64)
    cutoff = _HASHES
    for make_block in log.blocks():
        block = make_block()
        own = np.arange(block.rows.start, block.rows.stop)
        place = own - np.repeat(log.starts[block.episodes], block.lengths)
        # One line of a file may hold many steps.
        drawn = hashed_groups(log.rows.positions(own) + (place << 44), _SEED, _HASHES)
        low = drawn <= cutoff
        if log.sample_weights is not None:
            low &= np.repeat(log.sample_weights[block.episodes] > 0, block.lengths)
        rows, hashes = np.append(rows, own[low]), np.append(hashes, drawn[low])
        if len(rows) > most:
            cutoff = np.partition(hashes, most)[most]
            rows, hashes = rows[hashes <= cutoff], hashes[hashes <= cutoff]
    return rows, hashes


def _cells(rows: Rows, name: str) -> pl.Series:
    """Empty for a column that was not read, or that holds Python objects."""
    if name not in rows.frame or rows.frame[name].dtype.is_object():
        return pl.repeat(None, len(rows), dtype=pl.String, eager=True).alias(name)
    return uncoded(rows.column(name))


def _outcomes(log: Log, name: str, gamma: float) -> Floats:
    returns = np.array(log.rewards[name], np.float64)
    trace_back(frozen(log.starts, np.int64), frozen(np.full(log.steps, gamma)), returns)
    return np.column_stack([log.rewards[name], returns])


def _chances(
    propensities: Propensities, rows: Ints, actions: pl.Series, facts: pl.DataFrame
) -> Floats:
    if len(actions) == 2:
        prob, is_first = facts["prob"].to_numpy(), facts["action"].to_numpy() == 0
        first = np.where(is_first, prob, 1 - prob)
        return np.column_stack([first, 1 - first])
    if propensities.distribution is None or len(actions) > _MOST_ACTIONS:
        return np.zeros((len(rows), 0))
    distribution = propensities.distribution()
    codes, probs = distribution.at(rows)
    # The last column takes the actions that the log never shows.
    found = np.zeros((len(rows), len(actions) + 1))
    column = match(distribution.keys, actions, "the log")[codes]
    np.add.at(found, (np.arange(len(rows))[:, None], column), probs)
    return found[:, :-1]
