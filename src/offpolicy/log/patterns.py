"""Several columns named at once, as by `obs_*`."""

import re
from collections.abc import Callable, Iterable, Sequence

from offpolicy.support.roles import in_counting_order, plain_name


def is_pattern(name: str) -> bool:
    return "*" in name


def matcher(names: Iterable[str]) -> Callable[[str], bool]:
    """Whether `columns_meant` could give a column for any of these names and patterns."""
    plain = {plain_name(name) for name in names}
    patterns = [re.compile(_as_regex(name)) for name in plain if is_pattern(name)]
    stems = {name.removesuffix("_*") for name in plain}

    def is_meant(column: str) -> bool:
        name = plain_name(column)
        stem, _, number = name.rpartition("_")
        if name in stems or (stem in stems and number.isdecimal()):
            return True
        return any(each.fullmatch(name) for each in patterns)

    return is_meant


def columns_meant(name: str, header: Sequence[str]) -> list[str]:
    """For a name that is no column's own. A vector goes by `obs` or `obs_*`, split up or not."""
    if not is_pattern(name):
        return vector_parts(name, header)
    stem = plain_name(name).removesuffix("_*")
    return matching(name, header) or [each for each in header if plain_name(each) == stem]


def vector_parts(name: str, header: Iterable[str]) -> list[str]:
    """The columns that an array or a list of this name was split into, if any."""
    parts = numbered(plain_name(name), header)
    return parts if parts and plain_name(parts[0]).endswith("_0") else []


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
