"""Finding a table's header among title rows, by the column names that we know."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from offpolicy.formats.limits import MAX_COLUMNS
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import PROBABILITY_NAMES, ROLE_OF, SPELLINGS, plain_name

Columns = Mapping[str, str | Sequence[str]]
"""The user's choice of column, or columns, for each role."""

Row = Sequence[str | None]

LABEL_ROLES = ("episode", "request", "cluster", "state", "action")
NUMBER_ROLES = tuple(role for role in SPELLINGS if role not in (*LABEL_ROLES, "time"))

UNNAMED = "unnamed_"
"""With its position from 1, the name of a column that has values and no header."""


def names_for(roles: Collection[str], columns: Columns) -> set[str]:
    """The plain names of the columns that may play these roles, by spelling or by choice."""
    spelled = {name for name, role in ROLE_OF.items() if role in roles}
    return spelled | _chosen_names(roles, columns)


def columns_for(roles: Collection[str], columns: Columns, header: Iterable[str]) -> list[str]:
    """A header's columns that play these roles. Choosing one sets aside those spelled alike."""
    chosen = {ROLE_OF.get(plain_name(role), role) for role in columns}
    names = names_for(set(roles) - chosen, {}) | _chosen_names(roles, columns)
    return [name for name in header if plain_name(name) in names]


def _chosen_names(roles: Collection[str], columns: Columns) -> set[str]:
    names: set[str] = set()
    for role, chosen in columns.items():
        if ROLE_OF.get(plain_name(role), role) in roles:
            parts = [chosen, *chosen.split(",")] if isinstance(chosen, str) else chosen
            names.update(map(plain_name, parts))
    return names


def known_names(columns: Columns) -> set[str]:
    return names_for(SPELLINGS, columns).union(PROBABILITY_NAMES)


def count_known(row: Row, known: set[str]) -> int:
    return len(known.intersection(map(plain_name, filter(None, row))))


def find_header(rows: Sequence[Row], known: set[str]) -> int:
    """The position of the row with most known names, else of the first as wide as the table."""
    filled = [[i for i, cell in enumerate(row) if cell and cell.strip()] for row in rows]
    # Ties go to the later rows' width, since those are the data.
    widths = Counter(cells[-1] + 1 for cells in reversed(filled) if cells).most_common(1)
    width = widths[0][0] if widths else 0
    wide = [len(cells) >= min(2, width or 1) and cells[-1] + 1 >= width for cells in filled]

    def merit(position: int) -> tuple[int, bool]:
        names = count_known(rows[position], known)
        opens_block = wide[position] and not (position and wide[position - 1])
        # One known word could be a label in the data, or part of a title.
        return (names if names > 1 or opens_block else 0), wide[position]

    return max(range(len(rows)), key=merit)


def column_names(name: str, header: Row) -> list[str]:
    """A header's cells as names. Only columns that lack one are named by us."""
    names = [(cell or "").strip() or f"{UNNAMED}{i}" for i, cell in enumerate(header, 1)]
    check_names(name, names)
    return names


def check_names(name: str, names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{name} has {len(names):,} columns, past the limit of {MAX_COLUMNS:,}. "
            "Write a policy that large as a long table: state,action,prob."
        )
    if len(set(names)) < len(names):
        repeated = [column for column, count in Counter(names).items() if count > 1]
        raise InputError(
            f"{name} has more than one column called {listing(repeated)}. "
            "Rename or remove all but one."
        )
