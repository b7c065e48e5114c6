"""`weights` and `ratio_table`: the ratios themselves, row by row and as a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.api.arguments import reading_of
from offpolicy.engines.parts import InMemory
from offpolicy.evaluation.plan import policy_pair
from offpolicy.kernels.episodes import walk
from offpolicy.kernels.scaled import logarithms, unscaled
from offpolicy.log.cells import natural
from offpolicy.log.labels import match, stacked
from offpolicy.log.layout import Columns, EpisodeIds
from offpolicy.log.log import Block
from offpolicy.log.naming import label_columns
from offpolicy.log.reading import load
from offpolicy.policies.forms import columns_wanted
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import is_array, tabulate
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError
from offpolicy.support.numbers import checked_gamma

_MOST_CELLS = 100_000_000
_COLUMNS = ("ratio", "weight", "weight_to_go", "return", "log_weight", "log_weight_to_go")


def weights(
    log: object,
    target: Any = None,
    behavior: Any = None,
    *,
    gamma: float = 1.0,
    columns: Columns | None = None,
    format: str | None = None,
    encoding: str | None = None,
    density: bool = False,
    one_step: bool = False,
    episode_ids: EpisodeIds | None = None,
    engine: str | None = None,
) -> pl.DataFrame:
    """Each row's ratio π/b, weight so far, weight from here on, and discounted return.

    Rows come episode by episode, with their episode, step, state, action and reward. Both weights
    include the row's own ratio. Past the range of a float they show as 0 or inf; `log_weight`
    and `log_weight_to_go` still hold them.
    """
    gamma = checked_gamma(gamma)
    log = load(log, replace(reading_of(locals()), wanted=columns_wanted([target, behavior])))
    log.layout.refuse_lists("a table of weights")
    scored = ScoredLog.of(log, *policy_pair(InMemory(log), target, behavior), gamma)
    scored.target.meaning.check()
    found = np.empty((len(_COLUMNS), log.steps))

    def fill(block: Block) -> None:
        mantissas, levels = scored.weighting(scored.target, scored.behavior, block.rows)
        rows = block.starts, mantissas, levels, scored.reward[block.rows], gamma
        so_far, to_go = walk(*rows, backward=False)[:2], walk(*rows, backward=True)
        ratio = unscaled(mantissas, levels) if len(levels) else mantissas
        plain = unscaled(*so_far), unscaled(*to_go[:2])
        columns = ratio, *plain, to_go[2], logarithms(*so_far), logarithms(*to_go[:2])
        for row, column in zip(found, columns, strict=True):
            row[block.rows] = column

    for _ in scored.over_blocks(fill):
        pass
    episode, step = log.places()
    labels = {
        "episode": episode if log.ids is None else log.ids.gather(episode),
        "step": step,
    }
    for role in ("step", "state", "action"):
        if len(names := log.layout.roles.get(role, ())) == 1:
            labels[role] = natural(log.rows.column(names[0]))
        elif names and role != "step":
            own = log.states if role == "state" else log.actions
            labels[role] = label_columns(role, own.keys, log.layout)[-1].gather(own.codes)
    return pl.DataFrame(
        {**labels, "reward": scored.reward, **dict(zip(_COLUMNS, found, strict=True))}
    )


def ratio_table(target: Any, behavior: Any) -> Floats | pl.DataFrame:
    """π(a|s) / b(a|s) for every state and action.

    Two arrays give an array; tables give a frame with a row for each state and a column for each
    action. 0/0 is empty (NaN or null), and x/0, an action without support, is inf. If an action
    is called "state", the states are in the column "state_".
    """
    tables = (
        tabulate(target, "The target policy", None),
        tabulate(behavior, "The behavior policy", None),
    )
    arrays = is_array(target) and is_array(behavior)
    if arrays and np.shape(target)[-1] != np.shape(behavior)[-1]:
        raise InputError(
            f"The target has shape {np.shape(target)} and the behavior {np.shape(behavior)}. "
            "Both must be indexed [state, action]; one may be transposed."
        )
    actions = _union([table.actions for table in tables])
    by_state = [table.states for table in tables if table.states is not None]
    states = _union(by_state) if by_state else None
    if (cells := len(actions) * (1 if states is None else len(states))) > _MOST_CELLS:
        raise InputError(
            f"The ratio table would have {cells:,} cells; the limit is {_MOST_CELLS:,}."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = _matrix(tables[0], states, actions) / _matrix(tables[1], states, actions)
    if arrays:
        return ratios[0] if states is None else ratios
    columns = [pl.Series(str(a), ratios[:, i], nan_to_null=True) for i, a in enumerate(actions)]
    if states is None:
        return pl.DataFrame(columns)
    state_name = "state"
    while any(column.name == state_name for column in columns):
        state_name += "_"
    return pl.DataFrame([states.alias(state_name), *columns])


def _union(labels: list[pl.Series]) -> pl.Series:
    return stacked([labels[0], labels[-1].filter(match(labels[-1], labels[0], "the target") < 0)])


def _matrix(table: PolicyTable, states: pl.Series | None, actions: pl.Series) -> Floats:
    rows = np.zeros(1, np.int64)
    if states is not None and table.states is not None:
        rows = match(states, table.states, table.name)
        if rows.min() < 0:
            raise InputError(f"{table.name} lacks state {states[int(rows.argmin())]!r}.")
    # A row of zeros is a state where episodes end.
    if (bad := ~table.sums_to_one & (table.totals > 0)).any():
        state = int(bad.argmax())
        raise table.bad_sum(
            state, "" if table.states is None else f" in state {table.states[state]!r}"
        )
    return table.at(*np.broadcast_arrays(rows[:, None], match(actions, table.actions, table.name)))
