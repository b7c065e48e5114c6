"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from offpolicy.support.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def written_whole(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write to; it takes the place of `path` only if the block succeeds."""
    final = Path(path).resolve()
    draft = final.with_name(f".{secrets.token_hex(4)}.{final.name}")
    try:
        check_output(path)
        yield draft
        draft.replace(final)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be a file."""
    final = Path(path)
    if not final.resolve().parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {final.parent} does not exist.")
    if not final.exists():
        return
    if not final.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    if any(Path(source).exists() and final.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input, and would be lost. Name another output file.")
