"""A column's cells as numbers, flags or times, with an error at the first that is not one."""

import re
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import polars as pl

from offpolicy.formats import currencies, numerals, spelling
from offpolicy.formats.faulty_cells import ERROR_TEXT, UNCALCULATED
from offpolicy.support.arrays import Array, Flags, extremes
from offpolicy.support.errors import InputError

# From a row to the words that place its cell: "log.csv, line 7, column 'reward'".
Locate = Callable[[int], str]

# Digits and signs as Chinese and Japanese keyboards type them, and the typographic minus.
_LOOK_ALIKES = {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,%+-"} | {"−": "-"}

_FLAG_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", ""), False),
}

_WEEKDAY = r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\s+"
# ISO 8601 without its punctuation, C's `ctime`, and a web server's access log.
_OTHER_STAMPS = [
    "%Y%m%d %H%M%S%.f",
    "%Y%m%d %H%M%S%.f%#z",
    "%b %e %H:%M:%S %Y",
    "%d/%b/%Y:%H:%M:%S%#z",
]


def refuse(bad: Array | pl.Series, column: pl.Series, locate: Locate, problem: str) -> NoReturn:
    """Raise for the first bad cell: '<place>: <cell> <problem>'."""
    rows = np.flatnonzero(bad)
    cell = column[int(rows[0])]
    shown = "an empty cell" if cell is None or cell == "" else repr(cell)[:80]
    if cell == UNCALCULATED:
        problem = "stands for a formula that was never calculated. Recalculate the workbook."
    elif isinstance(cell, str) and re.match(ERROR_TEXT, cell):
        problem = "is a spreadsheet's error. Correct the formula, or fill in the value."
    others = f" At least {len(rows):,} rows have this fault." if len(rows) > 1 else ""
    raise InputError(f"{locate(int(rows[0]))}: {shown} {problem}{others}")


def parse_numbers(column: pl.Series) -> pl.Series:
    """Numbers, and null where a cell holds none. '25%', '0,25' and '$0.25' are 0.25."""
    if column.dtype in (pl.Float64, pl.Float32, pl.Int64, pl.Int32):
        return column
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    text = as_text(column)
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() == text.null_count():
        return parsed
    parsed = _typed_numbers(text, pl.first().str.strip_chars())
    if parsed.null_count() == text.null_count():
        return parsed
    cell = pl.first().str.replace_many(_LOOK_ALIKES).str.strip_chars()
    tidied = numerals.unadorned(numerals.plain_by_column(cell))
    signs = numerals.currency(cell)
    foreign = (signs != signs.drop_nulls().first()).fill_null(False)
    return _typed_numbers(text, pl.when(~foreign).then(tidied).alias(text.name))


def _typed_numbers(text: pl.Series, tidied: pl.Expr) -> pl.Series:
    cell = pl.first()
    number = cell.str.strip_suffix("%").str.strip_chars().cast(pl.Float64, strict=False)
    flag = cell.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
    percent = pl.when(cell.str.ends_with("%")).then(number / 100)
    return text.to_frame().select(tidied).select(pl.coalesce(percent, number, flag)).to_series()


def numbers(column: pl.Series, locate: Locate) -> Array:
    """Every cell as a number; a view of the column where it holds numbers already."""
    parsed = parse_numbers(column)
    if parsed.null_count():
        bad = parsed.is_null()
        problem = "is not a number. A missing value is never taken as 0: fill it in or correct it."
        signs = as_text(column).to_frame().select(numerals.currency(pl.first())).to_series()
        if (sign := signs.filter(bad)[0]) and sign != (first := signs.drop_nulls()[0]):
            problem = currencies.MIXED.format(first)
        elif re.match(numerals.AMBIGUOUS, str(column.filter(bad)[0])):
            problem = "may have a decimal mark or a thousands mark. Write it like 1.234 or 1234."
        refuse(bad, column, locate, problem)
    return parsed.to_numpy()


def finite_numbers(column: pl.Series, locate: Locate, most: float = 1e100) -> Array:
    """Rewards and the like, which may also be answers: yes is 1, and no is 0."""
    values = numbers(_with_answers_as_digits(column), locate)
    low, high = map(float, extremes(values))
    if not (-most <= low and high <= most):
        bad = ~(np.abs(values, dtype=np.float64) <= most)
        cause = "NaN usually marks a missing value, which is never taken as 0."
        refuse(bad, column, locate, f"is not a number within ±{most:g}. {cause}")
    return values


def _with_answers_as_digits(column: pl.Series) -> pl.Series:
    """Only among 0s and 1s: among amounts, N is as likely to mean 'not known'."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = as_text(column)
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() == text.null_count():
        return parsed
    if not parsed.is_in([0.0, 1.0]).all():
        return text
    digits = {word: str(int(flag)) for word, flag in _FLAG_WORDS.items() if word}
    word = pl.first().str.strip_chars().str.to_lowercase()
    answers = word.replace_strict(digits, default=pl.first())
    return text.to_frame().select(answers).to_series()


def whole_numbers(column: pl.Series, locate: Locate, advice: str = "") -> Array:
    if column.dtype.is_integer() and not column.null_count():
        exact = column.dtype in (pl.Int64, pl.Int32)
        return (column if exact else column.cast(pl.Int64, wrap_numerical=True)).to_numpy()
    parsed = parse_numbers(column).to_numpy()
    if (bad := ~(np.abs(parsed) < 2**53) | (parsed != np.rint(parsed))).any():
        refuse(bad, column, locate, f"is not a whole number. {advice}".rstrip())
    return parsed.astype(np.int64)


def flags(column: pl.Series, locate: Locate) -> Flags:
    """True or false. An empty cell is false: people mark only the rows where something happened."""
    if column.dtype == pl.Boolean:
        return (column.fill_null(False) if column.null_count() else column).to_numpy()
    if column.dtype.is_numeric():
        values = np.nan_to_num(column.to_numpy())
        bad, result = (values != 0) & (values != 1), values == 1
    else:
        bad, result = _flags_in_words(as_text(column))
    if bad.any():
        refuse(bad, column, locate, "is neither true nor false. Write true/false or 1/0.")
    return np.asarray(result, np.bool_)


def _flags_in_words(text: pl.Series) -> tuple[Flags, Flags]:
    """Which cells are neither true nor false, and which are true."""
    if text.null_count():
        text = text.fill_null("")
    meaning = {cell: _FLAG_WORDS.get(cell.strip().lower()) for cell in text.unique()}
    bad, true = np.zeros((2, len(text)), np.bool_)
    if unknown := [cell for cell, flag in meaning.items() if flag is None]:
        bad = text.is_in(unknown).to_numpy()
    # Nearly always there is one word for true, and a comparison is far quicker than a lookup.
    for cell, flag in meaning.items():
        if flag:
            true |= (text == cell).to_numpy()
    return bad, true


def clock_readings(column: pl.Series, locate: Locate) -> list[Array]:
    """The cells as numbers that order them in time: one array for each way to read them all."""
    if column.dtype.is_temporal():
        column = column.to_physical()
    if column.dtype.is_numeric():
        return [finite_numbers(column, locate)]
    text = as_text(column).str.strip_chars()
    for dtype in (pl.Int64, pl.Float64):
        if not (parsed := text.cast(dtype, strict=False)).null_count():
            return [finite_numbers(parsed, locate)]
    # Times without a zone count as UTC already. Some programs put a space before an offset.
    text = text.str.replace(r"\s*(UTC|GMT)$", "")
    text = text.str.replace(r"(:\d\d(?:\.\d+)?)\s+(?:UTC|GMT)?([+-]\d|Z$)", "$1$2")
    text = text.str.replace(_WEEKDAY, "")
    readings, failures = [], []
    for pattern in _time_patterns():
        if _parse_times(text.head(1), pattern).null_count():
            continue
        times = _parse_times(text, pattern)
        if times.null_count():
            failures.append(times.is_null())
        else:
            readings.append(times.to_physical().to_numpy())
    if not readings:
        bad = min(failures, key=lambda nulls: int(nulls.sum()), default=np.ones(1, np.bool_))
        refuse(bad, column, locate, "is not a time like the others. Write 2024-01-31 17:05:00.")
    return readings


def _time_patterns() -> list[str]:
    dates = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
    dates += ["%d %B %Y", "%d-%b-%Y", "%B %d, %Y"]
    clocks = ["", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M%#z"]
    clocks += [" %I:%M %p", " %I:%M:%S %p"]
    dated = [date + clock for date in dates for clock in clocks]
    return dated + _OTHER_STAMPS + [clock.strip() for clock in clocks[1:] if "z" not in clock]


def _parse_times(text: pl.Series, pattern: str) -> pl.Series:
    if "%Y" not in pattern:
        return text.str.to_time(pattern, strict=False)
    spaced = text.str.replace(r"(\d)T(\d)", "$1 $2")
    return spaced.str.to_datetime(pattern, time_unit="us", time_zone="UTC", strict=False)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if column.dtype == pl.Binary:
        return spelling.bytes_as_text(column)
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        lists = " If the rows are requests with ranked lists, name position or slot_prob."
        raise InputError(
            f"Column {column.name!r} holds {column.dtype}; it needs one plain value in each row."
            + (lists if column.dtype in (pl.List, pl.Array) else "")
        ) from error


def natural(column: pl.Series) -> pl.Series:
    """Text that is all numbers as numbers, for people's own code. '007' stays text."""
    if column.dtype == pl.Binary and (column.bin.size() == spelling.UUID_BYTES).all():
        return as_text(column)
    if column.dtype != pl.String:
        return column
    text = column.str.strip_chars().replace("", None)
    if not text.str.contains(r"^0\d").any():
        for dtype in (pl.Int64, pl.Float64):
            if (parsed := text.cast(dtype, strict=False)).null_count() == text.null_count():
                return parsed
    return text


def is_filled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.str.strip_chars().fill_null("") != ""
    return column.is_not_null()
