"""Which of a file's columns play which role, settled from the header alone."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, get_args

import polars as pl

from offpolicy.formats.table import LINE, Table
from offpolicy.log.list_roles import PLACING_ROLES, Roles, spelled, with_list_roles
from offpolicy.log.patterns import columns_meant, matcher, numbered
from offpolicy.support.errors import InputError, listing, one_of
from offpolicy.support.roles import (
    BEHAVIOR_KINDS,
    POSITION_NAMES,
    ROLE_OF,
    SPELLINGS,
    WRITTEN_INDEPENDENT,
    WRITTEN_LISTS,
    plain_name,
)

Columns = Mapping[str, str | Sequence[str]]
EpisodeIds = Literal["global", "per-file", "endings"]

# Columns that say where a row came from, once rows of several files or batches are mixed.
FILE = "__file__"
ROW = "__row__"
# Followed by a role, the name of a column by which a written log says that no column plays it.
NO_ROLE = "offpolicy_no_"
_MARKS = (NO_ROLE, WRITTEN_LISTS, WRITTEN_INDEPENDENT)

ENDING_ROLES = ("terminated", "truncated")

# Naming any role of a family sets aside the columns that the others would find by spelling.
_FAMILIES = (
    ("behavior_prob", "behavior_logp", "treatment_prob", "inverse_prob"),
    ("target_prob", "target_logp"),
)
_SEVERAL_COLUMNS = (
    *("state", "action", "reward", "outcome", "episode", "cluster"),
    *("request", "item_group", "item_features"),
)


@dataclass(frozen=True)
class ReadOptions:
    columns: Columns | None = None
    format: str | None = None
    density: bool = False
    one_step: bool = False
    episode_ids: EpisodeIds | None = None
    engine: str | None = None
    encoding: str | None = None
    wanted: Callable[[str], bool] | None = None
    """Which columns to read besides those with a role. None keeps every column."""
    in_use: tuple[str, ...] = ()
    """Columns without a role that the call names, such as features, where `wanted` is None."""

    def __post_init__(self) -> None:
        if self.columns is None:
            return
        if not isinstance(self.columns, Mapping):
            raise InputError("columns maps roles to names, as in {'reward': 'click'}.")
        # None, like an empty name, says that no column plays the role.
        columns = {
            role: [*map(str, names)]
            if isinstance(names, list | tuple)
            else ""
            if names is None
            else str(names)
            for role, names in self.columns.items()
        }
        object.__setattr__(self, "columns", columns)


@dataclass(frozen=True)
class Layout:
    """What all parts of a log share. Columns go by their names in the first file."""

    files: tuple[tuple[str, int, str], ...]
    """Each file's name, first line, and word for a line."""
    header: tuple[str, ...]
    types: Mapping[str, pl.DataType]
    """The columns' types, where the user chose them and will want them back."""
    roles: Mapping[str, tuple[str, ...]]
    """A role that was named has its parts here; one found by spelling, every such column.

    Outcomes are under "reward", since they are read as the reward of an episode's last row.
    In a log of lists, the request is under "episode", and an episode under "cluster".
    """
    named: frozenset[str]
    declined: frozenset[str]
    """The roles of which the user said that no column plays them."""
    outcomes: frozenset[str]
    """The reward columns that count once for each episode."""
    density: bool
    one_step: bool
    episode_ids: EpisodeIds | None
    notes: tuple[str, ...]
    skipped: int
    options: ReadOptions
    """As the user gave them, to say how the log can be read again."""
    first_action: int = 0
    events: int | None = None
    """What a Vowpal Wabbit predictions file must be matched to."""
    sample_time: str | None = None
    """A cell of the time column that shows every part of a log how its dates are written."""
    has_lists: bool = False
    """Whether each episode is a request, which showed a ranked list."""
    plain_roles: Mapping[str, str] = field(default_factory=dict)
    """For a slot's probability whose column does not say its kind, the role that it came in."""
    independent_slots: bool = False
    """Whether the format draws each slot apart from the others, from its own actions."""

    @property
    def has_slot_rows(self) -> bool:
        """Whether lists come with the behavior's probabilities, and not as candidates alone."""
        return self.has_lists and bool(self.columns_of(*BEHAVIOR_KINDS))

    @property
    def episode_word(self) -> str:
        return "request" if self.has_lists else "episode"

    def refuse_lists(self, what: str) -> None:
        if self.has_lists:
            raise InputError(
                f"{self.name} holds ranked lists, and {what} is for logs with one action in each "
                "row. Lists can be evaluated, compared and audited."
            )

    @property
    def has_episodes(self) -> bool:
        """False if every row is an episode of its own."""
        return ("episode" in self.roles or self.split_at_endings) and not self.one_step

    @property
    def split_at_endings(self) -> bool:
        """Whether episodes are told apart by their endings, and not by ids."""
        return self.episode_ids == "endings"

    @property
    def has_plain_probabilities(self) -> bool:
        """Whether it records the behavior's probabilities: not logarithms, nor densities."""
        plain = self.columns_of("behavior_prob", "treatment_prob", "inverse_prob")
        return bool(plain) and not self.density

    @property
    def named_rewards(self) -> bool:
        """Whether several reward columns are metrics, and not spellings of the same thing."""
        return "reward" in self.named

    @property
    def ending_roles(self) -> list[str]:
        return [role for role in ENDING_ROLES if role in self.roles]

    @cached_property
    def action_parts(self) -> tuple[str, ...]:
        """The action's columns. Where none plays that role, they are `action_0`, `action_1`, ..."""
        if self.is_open("action"):
            return tuple(numbered("action", self.unused()))
        names = self.roles.get("action", ())
        return names if "action" in self.named else names[:1]

    def with_state(self, names: Sequence[str]) -> "Layout":
        """As if these columns had been named as the state."""
        roles = {**self.roles, "state": tuple(names)}
        return replace(self, roles=roles, named=self.named | {"state"})

    def columns_of(self, *roles: str) -> list[str]:
        return [name for role in roles for name in self.roles.get(role, ())]

    def is_open(self, role: str) -> bool:
        """Whether no column plays the role, and the user has not said that none does."""
        return role not in self.roles and role not in self.declined

    @property
    def cluster_role(self) -> str | None:
        """The role whose ids tie episodes together. Read one step at a time, episode ids do."""
        if "cluster" in self.roles:
            return "cluster"
        return "episode" if self.one_step and "episode" in self.roles else None

    @property
    def name(self) -> str:
        more = len(self.files) - 1
        return self.files[0][0] + (f" and {more} more" if more else "")

    def roles_played(self) -> dict[str, tuple[str, ...]]:
        """Each role that is played, with its columns under the user's names."""
        rewards = self.roles["reward"]
        played = {
            **self.roles,
            "reward": tuple(name for name in rewards if name not in self.outcomes),
            "outcome": tuple(name for name in rewards if name in self.outcomes),
        }
        if self.has_lists:
            played["request"] = played.pop("episode")
        return {role: played[role] for role in SPELLINGS if played.get(role)}

    def unused(self, also_used: Iterable[str] = ()) -> tuple[str, ...]:
        """The columns that play no role, and fit none of these names or patterns."""
        is_used = matcher(also_used)
        playing = {name for names in self.roles.values() for name in names}
        spare = (n for n in self.header if n not in playing and not n.startswith(_MARKS))
        return tuple(name for name in spare if not is_used(name))

    def find(self, name: str) -> str | None:
        return _find(name, self.header)

    def empty(self) -> InputError:
        return InputError(f"{self.name} has a header but no rows.")

    def missing(self, what: str, advice: str) -> InputError:
        return InputError(
            f"{self.name} has no {what}. Its columns are: {listing(self.header)}. {advice}"
        )


@dataclass(frozen=True)
class Files:
    """A log's tables under one layout."""

    tables: Sequence[Table]
    layout: Layout
    schemas: Sequence[pl.Schema]
    roles: Sequence[Mapping[str, tuple[str, ...]]]
    """Each table's own columns for the roles."""

    @staticmethod
    def of(tables: Sequence[Table], options: ReadOptions) -> "Files":
        if options.episode_ids is not None:
            one_of("episode_ids", options.episode_ids, get_args(EpisodeIds))
        schemas = [table.schema for table in tables]
        found = [
            _roles(table, _header(schema), options.columns or {})
            for table, schema in zip(tables, schemas, strict=True)
        ]
        layout = Layout(
            files=tuple((table.name, table.first_line, table.unit) for table in tables),
            header=_header(schemas[0]),
            types=dict(schemas[0]) if tables[0].size is None and tables[0].unit == "row" else {},
            roles=found[0].columns,
            named=found[0].named,
            declined=found[0].declined,
            outcomes=found[0].outcomes,
            density=options.density or any(table.density for table in tables),
            one_step=options.one_step
            or (all(table.one_step for table in tables) and not found[0].has_lists),
            episode_ids=_episode_ids(tables, options.episode_ids),
            notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
            skipped=sum(table.skipped for table in tables),
            options=replace(options, wanted=None, engine=None),
            first_action=tables[0].first_action,
            events=sum(table.events or 0 for table in tables) or None,
            has_lists=found[0].has_lists,
            plain_roles=found[0].plain_roles,
            independent_slots=all(
                table.independent_slots or WRITTEN_INDEPENDENT in schema
                for table, schema in zip(tables, schemas, strict=True)
            ),
        )
        if "reward" not in layout.roles:
            advice = "Name it with --column reward=NAME, or outcome=NAME if an episode has one."
            raise layout.missing("reward column", advice)
        if layout.has_lists:
            _check_lists(layout)
        for table, own in zip(tables[1:], found[1:], strict=True):
            _check_same_roles(found[0], own, tables[0].name, table.name)
        return Files(tables, layout, schemas, [each.columns for each in found])

    def needed(self, wanted: Callable[[str], bool] | None) -> list[str]:
        """The columns that play a role or are wanted."""
        playing = {*self.layout.columns_of(*self.layout.roles), *self.layout.action_parts}
        return [n for n in self.layout.header if wanted is None or n in playing or wanted(n)]

    def frames(self, columns: Iterable[str], count: int | None = None) -> list[pl.LazyFrame]:
        """These columns of each table, or of the first `count`, under common names and types."""
        chosen = set(columns)
        kept = [name for name in self.layout.header if name in chosen]
        if len(self.tables) == 1:
            frame, line = self.tables[0].frame, [LINE] if LINE in self.schemas[0] else []
            if len(kept) == len(self.layout.header):
                return [frame]
            return [frame.select(pl.selectors.by_name(*kept, *line))]
        chosen_of = zip(self.tables, self.selections(kept, count), strict=False)
        return [table.frame.select(selection) for table, selection in chosen_of]

    def selections(self, columns: Iterable[str], count: int | None = None) -> list[list[pl.Expr]]:
        """What `frames` selects from each table."""
        chosen, schemas = set(columns), self.schemas[:count]
        kept = [name for name in self.layout.header if name in chosen]
        sources = [self._counterparts(kept, file) for file in range(len(schemas))]
        return _aligned(schemas, sources, kept)

    def _counterparts(self, kept: Sequence[str], file: int) -> dict[str, str | None]:
        """For each kept column of the first file, the one that means the same in this file."""
        header = _header(self.schemas[file])
        for_roles = {
            ours: theirs
            for role, names in self.layout.roles.items()
            for ours, theirs in zip(names, self.roles[file][role], strict=True)
        }
        return {name: for_roles.get(name) or _find(name, header) for name in kept}


def lay_out(tables: Sequence[Table], options: ReadOptions) -> tuple[Layout, list[pl.LazyFrame]]:
    """The layout, and each table's needed columns, with no look at any cell."""
    files = Files.of(tables, options)
    return files.layout, files.frames(files.needed(options.wanted))


def traced(frame: pl.LazyFrame, layout: Layout, file: int) -> pl.LazyFrame:
    """One file's rows with their FILE and LINE, so that errors can place them after any shuffle."""
    names = frame.collect_schema()
    if LINE not in names:
        frame = frame.with_row_index(LINE, layout.files[file][1])
    if FILE not in names:
        frame = frame.with_columns(pl.lit(file, pl.Int32).alias(FILE))
    return frame.select(pl.exclude(LINE, FILE), pl.col(LINE).cast(pl.Int64), FILE)


def naming(role: str, column: str) -> str:
    """The option that gives a column a role, as it can be pasted into a shell."""
    return f"--column {shlex.quote(f'{role}={column}')}"


def _episode_ids(tables: Sequence[Table], chosen: EpisodeIds | None) -> EpisodeIds | None:
    if all(table.numbers_episodes for table in tables):
        return "per-file" if len(tables) > 1 else None
    return chosen or ("global" if tables[0].global_ids else None)


def _header(schema: pl.Schema) -> tuple[str, ...]:
    return tuple(name for name in schema if name != LINE)


def _find(name: str, header: Sequence[str]) -> str | None:
    if name in header:
        return name
    alike = [column for column in header if plain_name(column) == plain_name(name)]
    if len(alike) > 1:
        raise InputError(
            f"{name!r} could be any of the columns {listing(alike)}. Spell it exactly."
        )
    return alike[0] if alike else None


def _check_lists(layout: Layout) -> None:
    unfit = {
        "--one-step": layout.one_step,
        "--density": layout.density,
        "--episode-ids endings": layout.split_at_endings,
    }
    for option in (option for option, is_set in unfit.items() if is_set):
        raise InputError(
            f"{layout.name} holds ranked lists, to which {option} does not apply. Leave it out. "
            "If the log holds no lists, pass --column request= with nothing after the sign."
        )
    if layout.columns_of(*PLACING_ROLES) or "position" in layout.declined:
        return
    ranks = spelled(POSITION_NAMES, layout.unused())
    if ranks or not layout.has_slot_rows:
        raise layout.missing(
            "column that says which rows of a request were shown, and where",
            f"Pass {naming('position', ranks[0] if ranks else 'NAME')}, or --column shown=NAME if "
            "there is one slot. If every row was shown, in the file's order, pass --column "
            "position= with nothing after the sign.",
        )


def _roles(table: Table, header: Sequence[str], columns: Columns) -> Roles:
    chosen = {_role_named(role): names for role, names in columns.items()}
    if chosen.get("outcome"):
        chosen.setdefault("reward", "")
    written = {name.removeprefix(NO_ROLE): "" for name in header if name.startswith(NO_ROLE)}
    settled = {
        role: name
        for role, name in {**written, **table.roles}.items()
        if not _set_aside(role, chosen)
    }
    named: dict[str, str | Sequence[str]] = {**settled, **chosen}
    roles = {
        role: _columns_named(table, header, role, names) for role, names in named.items() if names
    }
    declined = named.keys() - roles.keys()
    taken = {name for names in roles.values() for name in names}
    for column in header:
        role = ROLE_OF.get(plain_name(column))
        if role and column not in taken and not _set_aside(role, named):
            roles[role] = (*roles.get(role, ()), column)
    if "reward" in roles and not named.get("outcome"):
        roles.pop("outcome", None)  # Beside a reward, a column of that name is like any other.
    if plain := tuple(name for name in roles.get("reward", ()) if name in table.plain_columns):
        roles["outcome"] = (*roles.get("outcome", ()), *plain)
        roles["reward"] = tuple(name for name in roles["reward"] if name not in plain)
    if outcomes := roles.get("outcome", ()):
        if both := set(outcomes).intersection(roles.get("reward", ())):
            raise InputError(f"{listing(sorted(both))} cannot be both a reward and an outcome.")
        # The one that was named first is the headline.
        rewards = [names for role, names in roles.items() if role in ("reward", "outcome")]
        roles["reward"] = tuple(name for names in rewards for name in names)
        del roles["outcome"]
    found = Roles(roles, frozenset(named), frozenset(declined), frozenset(outcomes))
    return with_list_roles(found, header, table.name)


def _set_aside(role: str, named: Columns) -> bool:
    family = next((family for family in _FAMILIES if role in family), (role,))
    return any(member in named for member in family)


def _role_named(name: str) -> str:
    plain = plain_name(name)
    if plain in SPELLINGS or plain in ROLE_OF:
        return plain if plain in SPELLINGS else ROLE_OF[plain]
    raise InputError(
        f"{name!r} is not a role. Write ROLE=COLUMN, where the roles are: {listing(SPELLINGS)}."
    )


def _columns_named(
    table: Table, header: Sequence[str], role: str, names: str | Sequence[str]
) -> tuple[str, ...]:
    if isinstance(names, str):
        names = [names] if _find(names, header) else names.split(",")
    if len(names) != 1 and (role not in _SEVERAL_COLUMNS or not names):
        raise InputError(f"The role {role} takes one column, not {listing(names) or 'none'}.")
    found = []
    for name in names:
        column = _find(name, header)
        may_be_several = column is None and role in _SEVERAL_COLUMNS
        if may_be_several and (fitting := columns_meant(name, header)):
            found += fitting
        elif column is None:
            raise InputError(
                f"{table.name} has no column {name!r} to serve as {role}. "
                f"Its columns are: {listing(header)}."
            )
        else:
            found.append(column)
    return tuple(dict.fromkeys(found))


def _check_same_roles(first: Roles, other: Roles, first_name: str, other_name: str) -> None:
    if first.has_lists != other.has_lists or first.plain_roles != other.plain_roles:
        raise InputError(
            f"{first_name} and {other_name} do not hold ranked lists with the same roles. "
            "Files that make one log need the same roles."
        )
    for role in {**first.columns, **other.columns}:
        ours, theirs = first.columns.get(role, ()), other.columns.get(role, ())
        unlike_kind = role == "reward" and len(first.outcomes) != len(other.outcomes)
        if len(ours) != len(theirs) or unlike_kind:
            raise InputError(
                f"The files differ in their {role} column: {first_name} has "
                f"{listing(ours) or 'none'}, and {other_name} has {listing(theirs) or 'none'}. "
                "Files that make one log need the same roles."
            )


def _aligned(
    schemas: Sequence[pl.Schema],
    sources: Sequence[Mapping[str, str | None]],
    kept: Sequence[str],
) -> list[list[pl.Expr]]:
    common = {
        name: _common_type(
            {
                schema[source]
                for schema, own in zip(schemas, sources, strict=True)
                if (source := own[name]) is not None
            }
        )
        for name in kept
    }
    return [
        [
            *(_cast(source, schema, common[name]).alias(name) for name, source in own.items()),
            *([pl.col(LINE)] if LINE in schema else []),
        ]
        for schema, own in zip(schemas, sources, strict=True)
    ]


def _common_type(types: set[pl.DataType]) -> pl.DataType:
    if len(types) == 1:
        return types.pop()
    if all(each.is_float() for each in types):
        return pl.Float64()
    if all(each.is_nested() or each == pl.Null for each in types):
        with suppress(pl.exceptions.PolarsError):
            empty = [pl.DataFrame(schema={"cells": each}) for each in sorted(types, key=str)]
            return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return pl.String()  # Text holds any mixture, where a float would round 64-bit ids.


def _cast(source: str | None, schema: pl.Schema, dtype: pl.DataType) -> pl.Expr:
    if source is None:
        return pl.lit(None, dtype)
    if schema[source].is_nested() and dtype == pl.String:
        as_json = pl.struct(cell=pl.col(source)).struct.json_encode()
        text = as_json.str.strip_prefix('{"cell":').str.strip_suffix("}")
        return pl.when(pl.col(source).is_not_null()).then(text)
    return pl.col(source).cast(dtype)
