"""The lists that a log's requests showed: each slot's row, reward and probabilities."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from offpolicy.kernels.repeats import find_repeats
from offpolicy.log import cells
from offpolicy.log.copies import equal_rows
from offpolicy.log.episodes import Episodes
from offpolicy.log.labels import Labels
from offpolicy.log.layout import naming
from offpolicy.log.list_roles import PLACING_ROLES
from offpolicy.log.probabilities import checked, inverted
from offpolicy.log.rewards import Repeats, filled_cells, with_gaps
from offpolicy.log.slots import Slots
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen
from offpolicy.support.errors import InputError
from offpolicy.support.roles import BEHAVIOR_KINDS, TARGET_KINDS

# Copies of a list's probability may differ by what single precision loses.
_SAME = 1e-6
# So many pairs of rows with one action are compared. Rows exported twice show among the first.
_MOST_PAIRS = 1 << 16


@dataclass(frozen=True)
class Lists:
    shown: Ints
    """The log's rows that were shown, request after request, in the order of their slots."""
    starts: Ints
    """Request i showed shown[starts[i]:starts[i + 1]], which may be nothing."""
    rewards: dict[str, Floats]
    """[slot], or [request] for a name among the layout's outcomes."""
    probabilities: dict[str, Floats]
    """[slot], for each of the six roles that is played. A list's is repeated over its slots."""
    first_position: int | None
    """What the log calls the first slot, if it has positions."""

    @staticmethod
    def of(requests: Episodes, weightless: Flags | None, actions: Labels | None) -> "Lists":
        """A request that is `weightless` stands for none, so its rewards may be missing."""
        slots, layout = Slots.of(requests), requests.rows.layout
        kinds = [role for role in (*BEHAVIOR_KINDS, *TARGET_KINDS) if role in layout.roles]
        probabilities = {role: _probabilities(slots, role) for role in kinds}
        if actions is not None:
            _check_actions(slots, actions)
            _check_candidates(slots, actions)
        rewards = {
            name: (_outcomes if name in layout.outcomes else _rewards)(slots, name, weightless)
            for name in layout.roles["reward"]
        }
        if not layout.named_rewards:
            (first, values), *others = rewards.items()
            rows = requests.rows.take(requests.starts[:-1]) if layout.outcomes else slots.rows
            for other, rival in others:
                rows.check_agree("reward", first, other, values == rival)
            rewards = {first: values}
        return Lists(slots.shown, slots.starts, rewards, probabilities, slots.first_position)

    def repeats(self, name: str) -> Repeats:
        """How far the slots' rewards are like an outcome that is repeated."""
        if not len(self.shown):
            return Repeats()
        changes = np.append(True, self.starts[1:] != self.starts[:-1])
        return Repeats.of(self.rewards[name], self.starts[changes])


def _rewards(slots: Slots, name: str, weightless: Flags | None) -> Floats:
    rows, values = slots.requests.rows, np.zeros(0)
    if len(slots.shown):
        if weightless is not None and weightless.any():
            values = with_gaps(slots.rows, name, np.repeat(weightless, slots.lengths))[0]
        else:
            values = slots.rows.read(name, cells.finite_numbers)
    if len(slots.shown) == len(rows):
        return np.asarray(values, np.float64)
    column = rows.column(name)
    # Counting spares a look at each row that was not shown.
    if weightless is not None or len(column) - column.null_count() > len(values):
        filled, given = filled_cells(column)
        if len(filled):
            earned = cells.finite_numbers(given, rows.take(filled).locator(name))
            if np.count_nonzero(earned) > np.count_nonzero(values):
                advice = (
                    "is the reward of a row that was not shown, which can earn none. If it is the "
                    f"whole request's, pass {naming('outcome', name)} in place of reward."
                )
                unshown = (earned != 0) & ~slots.is_shown[filled]
                cells.refuse(unshown, given, rows.take(filled).locator(name), advice)
    return np.asarray(values, np.float64)


def _outcomes(slots: Slots, name: str, weightless: Flags | None) -> Floats:
    requests = slots.requests
    filled, given = filled_cells(requests.rows.column(name))
    counts = np.diff(np.searchsorted(filled, requests.starts))
    lacking = (counts == 0) & (slots.lengths > 0)
    _check_given(slots, name, lacking if weightless is None else lacking & ~weightless, "outcome")
    outcomes = np.zeros(len(counts))
    if not len(filled):
        return outcomes
    locate = requests.rows.take(filled).locator(name)
    values = cells.finite_numbers(given, locate)
    request, earning = np.repeat(np.arange(len(counts)), counts), np.flatnonzero(values)
    outcomes[request[earning]] = values[earning]
    if (differs := values != outcomes[request]).any():
        # Zeros are blanks beside an outcome that is given once, and on rows that were not shown.
        is_repeated = np.bincount(request[earning], minlength=len(counts)) > 1
        differs &= (values != 0) | (is_repeated[request] & slots.is_shown[filled])
        if differs.any():
            own = requests.describe_row(int(filled[differs.argmax()]))
            advice = (
                f"differs from another row of {own}. An outcome is on one row alone, or the same "
                f"on every row shown. If each slot earns its own, pass {naming('reward', name)}."
            )
            cells.refuse(differs, given, locate, advice)
    return outcomes


def _check_given(slots: Slots, name: str, lacking: Flags, what: str) -> None:
    if lacking.any():
        row = int(slots.shown[slots.starts[lacking.argmax()]])
        raise InputError(
            f"{slots.requests.rows.locator(name)(row)}: {slots.requests.describe_row(row)} has its "
            f"{what} on none of its rows. A missing value is never guessed: fill it in."
        )


def _probabilities(slots: Slots, role: str) -> Floats:
    layout = slots.requests.rows.layout
    if (plain := layout.plain_roles.get(role)) is not None:
        _check_one_slot(slots, role, plain)
    if not len(slots.shown):
        return np.zeros(0)
    if role.endswith("list_prob"):
        return _of_whole_lists(slots, role)
    return np.asarray(slots.rows.role(role, partial(_checked, role, plain)), np.float64)


def _checked(role: str, plain: str | None, column: pl.Series, locate: cells.Locate) -> Array:
    if plain == "inverse_prob":
        return inverted(column, locate, density=False)
    check = partial(checked, behavior=role in BEHAVIOR_KINDS, density=False, of_lists=True)
    if plain is not None and plain.endswith("logp"):
        with np.errstate(over="ignore"):
            column = pl.Series(column.name, np.exp(check(column, locate, in_logs=True)))
    return check(column, locate, in_logs=False)


def _check_one_slot(slots: Slots, role: str, plain: str) -> None:
    """With one slot, the kinds of probability are the same."""
    rows, several = slots.requests.rows, slots.lengths > 1
    name, prefix = rows.layout.roles[role][0], role.removesuffix("slot_prob")
    if several.any() or plain == "treatment_prob":
        as_probabilities = (
            ""
            if plain.endswith(("r_prob", "target_prob"))
            else (" Give the probability itself, of what was shown.")
        )
        raise InputError(
            f"{rows.layout.name} holds ranked lists, so its column {name!r} must say which "
            f"probability it is. For that of this item in this slot, whatever the others, pass "
            f"{naming(role, name)}. For that of this item given the slots before it, pass "
            f"{naming(f'{prefix}draw_prob', name)}. For that of the whole list, pass "
            f"{naming(f'{prefix}list_prob', name)}.{as_probabilities} If the policy comes from "
            f"scores, pass --column {plain}= with nothing after the sign; and if the log holds no "
            "lists, --column request= likewise."
        )


def _of_whole_lists(slots: Slots, role: str) -> Floats:
    requests, name = slots.requests, slots.requests.rows.layout.roles[role][0]
    filled, given = filled_cells(requests.rows.column(name))
    if len(slots.shown) < len(requests.rows):  # A row that was not shown may have 0 for nothing.
        kept = slots.is_shown[filled] | (cells.parse_numbers(given).to_numpy() != 0)
        filled, given = filled[kept], given.filter(kept)
    bounds = np.searchsorted(filled, requests.starts)
    counts = np.diff(bounds)
    _check_given(slots, name, (counts == 0) & (slots.lengths > 0), role)
    locate = requests.rows.take(filled).locator(name)
    values = np.asarray(_checked(role, None, given, locate), np.float64)
    own = values[np.minimum(bounds[:-1], len(values) - 1)]
    if (differs := np.abs(values - np.repeat(own, counts)) > _SAME * values).any():
        prefix = role.removesuffix("list_prob")
        advice = (
            f"differs from the first of {requests.describe_row(int(filled[differs.argmax()]))}, "
            f"but {role} is that of the whole list. If each slot has its own, name the column as "
            f"{prefix}slot_prob, or as {prefix}draw_prob if it is given the slots before."
        )
        cells.refuse(differs, given, locate, advice)
    return np.repeat(own, slots.lengths)


def _check_actions(slots: Slots, actions: Labels) -> None:
    if actions.keys.null_count() and len(slots.shown):
        slots.rows.labels("action")


def _check_candidates(slots: Slots, actions: Labels) -> None:
    """Refuse a candidate that is there twice. One item may well fill two slots."""
    requests, rows = slots.requests, slots.requests.rows
    if len(slots.shown) == len(rows):
        return
    pairs = np.empty((2, min(_MOST_PAIRS, len(rows))), np.int64)
    codes, starts = frozen(actions.codes, np.int64), frozen(requests.starts, np.int64)
    count = find_repeats(codes, starts, np.full(len(actions.keys), -1), pairs[0], pairs[1])
    if not count:
        return
    layout, (earlier, later) = rows.layout, pairs[:, :count]
    of_slots = layout.columns_of(*PLACING_ROLES, "reward", *BEHAVIOR_KINDS, *TARGET_KINDS)
    others = [name for name in layout.header if name in rows.frame and name not in of_slots]
    copied = equal_rows(rows, others, earlier, later)
    copied &= actions.keys.is_not_null().to_numpy()[codes[later]]
    copied &= ~(slots.is_shown[earlier] & slots.is_shown[later])
    if copied.any():
        first, second = pairs[:, copied.argmax()].tolist()
        raise InputError(
            f"{rows.locator(layout.roles['action'][0])(second)}: {requests.describe_row(second)} "
            f"has the candidate {actions.keys[int(codes[second])]!r} twice (also "
            f"{rows.place(first)}), like a row that was exported twice. Remove the copies. If "
            "they are different items, pass --column action= with nothing after the sign."
        )
