"""The log: flat columns in episode order, each converted and checked once, when first needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.episodes import Episodes, arrange, identifiers
from offpolicy.log.labels import Labels, Pairs
from offpolicy.log.layout import Layout
from offpolicy.log.probabilities import ProbabilityColumn, checked, inverted
from offpolicy.log.rewards import outcome_rewards, step_rewards
from offpolicy.log.rows import Rows, without_blanks
from offpolicy.log.vectors import vectors
from offpolicy.log.writing import write_lists, write_log
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen
from offpolicy.support.errors import InputError, listing
from offpolicy.support.files import PathLike
from offpolicy.support.forks import check_fork
from offpolicy.support.roles import WRITTEN_INDEPENDENT, plain_name
from offpolicy.support.threads import BLOCK_ROWS

if TYPE_CHECKING:
    from offpolicy.log.lists import Lists


@dataclass(frozen=True)
class Block:
    """Consecutive whole episodes of a log: one piece of work for a kernel."""

    episodes: slice
    rows: slice
    starts: Ints
    """Counted from the block's first row."""

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]


class Log:
    """Decisions of a behavior policy, as `read_log` and `collect` return them."""

    def __init__(self, episodes: Episodes) -> None:
        self.arranged = episodes
        self.rows = episodes.rows
        self.starts = episodes.starts
        self.ids = episodes.ids
        self.layout = episodes.rows.layout
        self.episodes = len(self.starts) - 1
        self.steps = len(self.rows)

    @staticmethod
    def of(frame: pl.DataFrame, layout: Layout) -> "Log | None":
        """A log of the rows of whole episodes, in any order; None if there are no rows."""
        rows = without_blanks(Rows(frame, layout))
        return Log(arrange(rows)) if len(rows) else None

    def __repr__(self) -> str:
        wholes, parts = ("requests", "rows") if self.layout.has_lists else ("episodes", "steps")
        return f"Log({self.layout.name}: {self.episodes:,} {wholes}, {self.steps:,} {parts})"

    def __len__(self) -> int:
        return self.steps

    def has(self, role: str) -> bool:
        return role in self.layout.roles

    @property
    def notes(self) -> tuple[str, ...]:
        notes = (*self.arranged.notes, *self.layout.notes)
        if skipped := self.layout.skipped:
            return (*notes, f"Lines or events skipped, as the format says: {skipped:,}.")
        return notes

    # Rows

    @property
    def reward_names(self) -> tuple[str, ...]:
        """The reward column, followed by any other metrics that were named with it."""
        names = self.layout.roles["reward"]
        return names if self.layout.named_rewards else names[:1]

    @cached_property
    def rewards(self) -> dict[str, Array]:
        """Each row's reward. An outcome is that of its episode's last row, and the rest earn 0."""
        self.layout.refuse_lists("a reward for each step")
        found = {name: self._rewards(name) for name in self.layout.roles["reward"]}
        if not self.layout.named_rewards:
            first, *others = found
            for other in others:
                self.rows.check_agree("reward", first, other, found[first] == found[other])
        return {name: found[name] for name in self.reward_names}

    def _rewards(self, name: str) -> Array:
        weightless = self._weightless
        if name not in self.layout.outcomes:
            return step_rewards(self.arranged, name, weightless)
        cut = None if self.endings is None else self.endings[0]
        return outcome_rewards(self.arranged, name, weightless, cut)

    @property
    def _weightless(self) -> Flags | None:
        return None if self.sample_weights is None else self.sample_weights == 0

    @cached_property
    def lists(self) -> "Lists":
        """What each request showed and earned, in a log of ranked lists."""
        from offpolicy.log.lists import Lists

        if not self.layout.has_lists:
            raise self.layout.missing("request column", "Name it with --column request=NAME.")
        actions = self.actions if self.has("action") else None
        return Lists.of(self.arranged, self._weightless, actions)

    @property
    def reward(self) -> Array:
        return self.rewards[self.reward_names[0]]

    @cached_property
    def states(self) -> Labels:
        return self._labels("state")

    @cached_property
    def actions(self) -> Labels:
        if self.layout.has_lists and self.has("action"):
            return _with_gaps(self.rows, "action")
        return self._labels("action")

    @cached_property
    def action_vectors(self) -> Floats:
        """[row, part], for continuous actions."""
        if not self.layout.action_parts:
            advice = "Name it with --column action=NAME, or its parts with action=NAME,NAME."
            raise self.layout.missing("action column", advice)
        return vectors(self.rows, self.layout.action_parts)

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.states, self.actions)

    @cached_property
    def behavior(self) -> ProbabilityColumn | None:
        if self.has("treatment_prob"):
            return self._treatment_probabilities()
        own = self._own("behavior")
        if own is None and self.has("inverse_prob"):
            return ProbabilityColumn(
                self.rows.role("inverse_prob", partial(inverted, density=self.layout.density))
            )
        return own

    @cached_property
    def target(self) -> ProbabilityColumn | None:
        return self._own("target")

    def _labels(self, role: str) -> Labels:
        if not self.has(role):
            advice = f"Policy tables, value tables and models need one: --column {role}=NAME."
            raise self.layout.missing(f"{role} column", advice)
        return self.rows.labels(role)

    def _own(self, policy: str) -> ProbabilityColumn | None:
        convert = partial(checked, behavior=policy == "behavior", density=self.layout.density)
        found = [
            ProbabilityColumn(self.rows.role(role, partial(convert, in_logs=in_logs)), in_logs)
            for role, in_logs in ((f"{policy}_logp", True), (f"{policy}_prob", False))
            if self.has(role)
        ]
        if len(found) == 2:
            with np.errstate(over="ignore"):
                same = np.isclose(np.exp(found[0].values), found[1].values, rtol=0.01, atol=1e-4)
            names = [self.layout.roles[f"{policy}_{scale}"][0] for scale in ("prob", "logp")]
            self.rows.check_agree(f"{policy}_prob", names[0], names[1], same)
        return found[0] if found else None

    def _treatment_probabilities(self) -> ProbabilityColumn:
        if not set(self.actions.seen) <= {0, 1}:
            raise InputError(
                f"treatment_prob is the probability of action 1, so actions must be 0 and 1 (or "
                f"false and true), but {self.layout.name} has {listing(self.actions.seen)}."
            )
        name = self.layout.roles["treatment_prob"][0]
        convert = partial(checked, in_logs=False, density=False)
        of_treatment = self.rows.read(name, partial(convert, behavior=False)).astype(np.float64)
        treated = self.actions.keys.to_numpy()[self.actions.codes] == 1
        taken = pl.Series(name, np.where(treated, of_treatment, 1 - of_treatment))
        locate = self.rows.locator(name)
        return ProbabilityColumn(
            convert(taken, lambda row: f"{locate(row)}, for the action taken", behavior=True)
        )

    # Episodes

    @cached_property
    def endings(self) -> tuple[Flags, Flags] | None:
        """Per episode: whether it stops without terminating, and whether it is marked truncated."""
        if self.layout.one_step or not self.layout.ending_roles:
            return None
        truncated = self._ending("truncated")
        if not self.has("terminated"):
            return truncated, truncated
        terminated = self._ending("terminated")
        # `done` is set on both kinds of ending; `terminated` means that nothing follows.
        if "done" in plain_name(self.layout.roles["terminated"][0]):
            terminated = terminated & ~truncated
        return ~terminated, truncated & ~terminated

    def cuts(self, block: Block) -> tuple[Flags, Flags] | None:
        """`endings` of a block's episodes."""
        if self.endings is None:
            return None
        return self.endings[0][block.episodes], self.endings[1][block.episodes]

    def _ending(self, role: str) -> Flags:
        if not self.has(role):
            return np.zeros(self.episodes, np.bool_)
        marked = self.rows.role(role, cells.flags)
        last = self.starts[1:] - 1
        if np.count_nonzero(marked) > np.count_nonzero(at_end := marked[last]):
            row = int(np.setdiff1d(np.flatnonzero(marked), last)[0])
            raise InputError(
                f"{self.rows.locator(self.layout.roles[role][0])(row)}: {self.describe_row(row)} "
                "is marked as ended here, yet has later rows. Its id may be used twice, or the "
                "mark belongs on its last row only."
            )
        return at_end

    @cached_property
    def sample_weights(self) -> Floats | None:
        """Per episode, how many it stands for: its sample weight times its count."""
        if not self.has("sample_weight"):
            return self.counts
        weights = self._episode_sizes("sample_weight", partial(cells.finite_numbers, most=1e30))
        return weights if self.counts is None else weights * self.counts

    @cached_property
    def counts(self) -> Floats | None:
        """Per episode, how many identical and independent ones it is."""
        if not self.has("count"):
            return None
        advice = "A count is of whole episodes; for a share of one, use the role sample_weight."
        return self._episode_sizes("count", partial(cells.whole_numbers, advice=advice))

    def _episode_sizes(
        self, role: str, convert: Callable[[pl.Series, cells.Locate], Array]
    ) -> Floats:
        name, sizes = self.layout.roles[role][0], self.rows.role(role, convert)
        if sizes.min() < 0:
            advice = "is negative, but it says how many episodes this one stands for."
            cells.refuse(sizes < 0, self.rows.column(name), self.rows.locator(name), advice)
        return np.asarray(self._per_episode(sizes, name), np.float64)

    @cached_property
    def units(self) -> Array | None:
        """Per episode, a number shared by those that are not independent: None without ids."""
        if role := self.layout.cluster_role:
            numbers = id_numbers(identifiers(self.rows, role))
            return self._per_episode(numbers, self.layout.roles[role][0])
        return None if self.ids is None else id_numbers(self.ids)

    @property
    def clustered(self) -> bool:
        return self.layout.cluster_role is not None

    def _per_episode(self, values: Array, column: str) -> Array:
        if self.episodes == self.steps:
            return values
        first = values[self.starts[:-1]]
        if (differs := values != np.repeat(first, np.diff(self.starts))).any():
            row = int(differs.argmax())
            raise InputError(
                f"{self.rows.locator(column)(row)}: this changes within "
                f"{self.describe_row(row)}, but it describes a whole {self.layout.episode_word}."
            )
        return first

    def places(self) -> tuple[Ints, Ints]:
        """Each row's episode and its step within that, both counted from 0."""
        return self.arranged.places()

    def describe_row(self, row: int) -> str:
        return self.arranged.describe_row(row)

    # Pieces

    def blocks(self, rows: int = BLOCK_ROWS) -> list[Callable[[], Block]]:
        """Makers of blocks of about this many rows. The cuts depend on the log alone."""
        cuts = np.searchsorted(self.starts, np.arange(0, self.steps, rows)).tolist()
        cuts = sorted({*cuts, self.episodes})
        return [partial(self.block, *ends) for ends in pairwise(cuts)]

    def block(self, first: int = 0, stop: int | None = None) -> Block:
        starts = self.starts[first : None if stop is None else stop + 1]
        rows = slice(int(starts[0]), int(starts[-1]))
        episodes = slice(first, first + len(starts) - 1)
        return Block(episodes, rows, frozen(starts - rows.start, np.int64))

    def take(self, episodes: Ints) -> "Log":
        """The log of these episodes alone."""
        return Log(self.arranged.take(episodes))

    def under(self, layout: Layout) -> "Log":
        """The same episodes, with columns in other roles."""
        return Log(replace(self.arranged, rows=replace(self.rows, layout=layout)))

    # Output

    def to_polars(self) -> pl.DataFrame:
        """The rows in episode order. A column that was named for a role goes by both names."""
        check_fork()
        columns = {
            name: cells.natural(self.rows.column(name))
            for name in self.layout.header
            if name in self.rows.frame.columns
        }
        if self.layout.split_at_endings and self.ids is not None:
            columns["episode"] = self.ids.gather(self.places()[0])
        for role, names in self.layout.roles.items():
            if role == "reward":
                headline = "outcome" if names[0] in self.layout.outcomes else "reward"
                if headline not in names:
                    columns[headline] = columns[names[0]]
            elif role == "episode" and self.layout.has_lists and self.ids is not None:
                is_own = len(names) == 1 and self.layout.episode_ids != "per-file"
                ids = columns[names[0]] if is_own else self.ids.gather(self.places()[0])
                columns["request"] = ids
            elif role in self.layout.plain_roles:
                values = np.full(self.steps, np.nan)
                values[self.lists.shown] = self.lists.probabilities[role]
                columns[role] = pl.Series(values, nan_to_null=True)
            elif len(names) == 1:
                columns[role] = columns[names[0]]
            elif role in ("state", "action"):
                labels = self.states if role == "state" else self.actions
                columns[role] = labels.keys.gather(labels.codes)
        is_misnamed = self.reward_names[0] == "reward" and "reward" in self.layout.outcomes
        if self.layout.has_lists and is_misnamed:  # It would be read back as each slot's own.
            del columns["reward"]
        marks = [WRITTEN_INDEPENDENT] if self.layout.independent_slots else []
        return pl.DataFrame(columns).with_columns(**dict.fromkeys(marks, pl.lit(1)))

    def write(self, path: PathLike) -> None:
        """Save as CSV, TSV, JSON Lines, Parquet or Arrow, by the file's suffix.

        The file says outright how the log was understood, and needs no options to be read again.
        """
        check_fork()
        if self.layout.has_lists:
            write_lists(self.to_polars(), self.arranged, self.lists, path)
        else:
            write_log(self.to_polars(), self.arranged, self.reward, self.endings, path)


def _with_gaps(rows: Rows, role: str) -> Labels:
    """Empty cells get a last key of null. Rows that pad a list, or stand for none, have them."""
    column = rows.column(rows.layout.roles[role][0])
    empty = column.fill_nan(None).is_null() if column.dtype.is_float() else column.is_null()
    if not empty.any():
        return rows.labels(role)
    filled = np.flatnonzero(~empty.to_numpy())
    own = rows.take(filled).labels(role) if len(filled) else Labels(filled, pl.Series(filled))
    codes = np.full(len(rows), len(own.keys))
    codes[filled] = own.codes
    return Labels(codes, own.keys.extend_constant(None, 1))


def id_numbers(ids: pl.Series) -> Array:
    """64 bits for each canonical id: a whole number stands for itself, even among text."""
    if ids.dtype == pl.Int64:
        return ids.to_numpy()
    whole = ids.cast(pl.Int64, strict=False)
    hashed = ids.hash(0).reinterpret(signed=True)
    if whole.null_count() == len(ids):
        return hashed.to_numpy()
    return whole.zip_with(whole.cast(pl.String).eq_missing(ids), hashed).to_numpy()
