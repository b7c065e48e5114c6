"""Several columns named at once, as by `obs_*`."""

import re
from collections.abc import Callable, Iterable

from offpolicy.support.roles import in_counting_order, plain_name


def is_pattern(name: str) -> bool:
    return "*" in name


def matcher(names: Iterable[str]) -> Callable[[str], bool]:
    """Whether a column is among these names and patterns, however either is spelled."""
    plain = {plain_name(name) for name in names}
    patterns = [re.compile(_as_regex(name)) for name in plain if is_pattern(name)]
    # A column of lists holds the numbered columns that its name stands for.
    plain |= {name.removesuffix("_*") for name in plain}
    return lambda column: (
        plain_name(column) in plain or any(each.fullmatch(plain_name(column)) for each in patterns)
    )


def matching(pattern: str, header: Iterable[str]) -> list[str]:
    """The columns that fit, with obs_2 before obs_10."""
    fits = re.compile(_as_regex(plain_name(pattern))).fullmatch
    return sorted((name for name in header if fits(plain_name(name))), key=in_counting_order)


def numbered(stem: str, header: Iterable[str]) -> list[str]:
    """The columns `stem_0`, `stem_1`, ..., in that order."""
    candidates = matching(f"{stem}_*", header)
    return [name for name in candidates if plain_name(name)[len(stem) + 1 :].isdecimal()]


def _as_regex(pattern: str) -> str:
    """Only * is special: brackets and question marks are common in the names of columns."""
    first, *middle, last = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern of many stars from backtracking.
    return first + "".join(f"(?>.*?{piece})" for piece in middle) + ".*" + last
