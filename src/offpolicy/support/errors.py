"""The errors that users are meant to see, and the wording that messages share."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """A log, policy or option cannot be used. The message says where, why and what to do."""


class MissingExtraError(ImportError):
    """A feature needs packages that the base install leaves out."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, to say what to install if they fail."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which comes with the '{extra}' extra. "
            f'In a clone of offpolicy, run: pip install ".[{extra}]"'
        ) from error


def listing(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, cut short where there are many."""
    shown = [repr(str(name)[:60]) for name in islice(names, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def one_of(option: str, value: str, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise InputError(f"{option} is {value!r}; it must be one of {listing(allowed)}.")
    return value


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def printable(text: object) -> str:
    """Text from a log, without the control characters that would steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", str(text))
