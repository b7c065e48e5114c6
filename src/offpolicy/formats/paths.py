"""Paths, globs, folders and URLs, to the files that they name."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from offpolicy.formats.failures import explained
from offpolicy.formats.file import split_sheet
from offpolicy.formats.stores import objects_at
from offpolicy.formats.versioned import check_outside_tables
from offpolicy.support.errors import InputError
from offpolicy.support.files import PathLike
from offpolicy.support.roles import in_counting_order

# What tools leave beside data: _SUCCESS, checksums, lock files, descriptions.
_NOT_DATA = re.compile(r"^([._]|~\$|readme|licen[cs]e)|\.(md|crc)$", re.IGNORECASE)
_MINARI_PARTS = ("metadata.json", "main_data.hdf5")


def expand(sources: Iterable[PathLike]) -> list[Path | str]:
    """Local files and Minari folders as paths, and objects in a store as URLs."""
    found: dict[object, Path | str] = {}
    for source in (os.fspath(each) for each in sources):
        with explained(source):
            is_url = re.match(r"\w\w+://", source)
            for item in _in_store(source) if is_url else _on_disk(source):
                identity = item if isinstance(item, str) else _identity(item)
                if identity in found:
                    raise InputError(
                        f"{item} is named twice, so its rows would count twice. Name it once."
                    )
                found[identity] = item
    if not found:
        raise InputError("No files were given.")
    return list(found.values())


def _identity(path: Path) -> object:
    file, sheet = split_sheet(path)
    status = file.stat()
    return status.st_dev, status.st_ino or file.resolve(), sheet


def _on_disk(source: str) -> list[Path]:
    pattern = os.path.expanduser(source)  # noqa: PTH111 (Path would turn "" into ".")
    if not pattern or "\0" in pattern:
        raise InputError(f"{source!r} is not a file name.")
    if split_sheet(Path(pattern))[0].exists():
        matches = [Path(pattern)]
    else:
        matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        # A wildcard passes over what a folder would, unless the pattern spells out such a name.
        if not _NOT_DATA.search(Path(pattern).name):
            matches = [match for match in matches if not _NOT_DATA.search(match.name)] or matches
        if not matches:
            problem = "No file matches" if re.search(r"[*?]", source) else "There is no file"
            raise InputError(f"{problem} {source}.")
    files = {file for match in matches for file in _within(match)}
    check_outside_tables(_real_paths(files), _holds)
    if not files:
        raise InputError(f"{source} holds no data files.")
    # Without a step column, file order is the order of time.
    return sorted(files, key=in_counting_order)


def _real_paths(files: Iterable[Path]) -> Iterator[str]:
    """With the links among their folders followed, each folder once."""
    resolve = cache(Path.resolve)
    return ((resolve(file.parent) / file.name).as_posix() for file in files)


def _holds(folder: str, pattern: str) -> bool:
    # Few folders have the marker's own folder, and this is ten times as quick as a glob.
    if not os.access(f"{folder}/{pattern.partition('/')[0]}", os.F_OK):
        return False
    return bool(glob.glob(f"{glob.escape(folder)}/{pattern}"))  # noqa: PTH207 (it never raises)


def _within(path: Path) -> Iterator[Path]:
    if path.name in _MINARI_PARTS and _is_minari(path.parent):
        yield path.parent
    elif not path.is_dir() or _is_minari(path):
        yield path
    elif _is_minari(path / "data"):
        yield path / "data"
    else:
        for child in path.iterdir():
            if not _NOT_DATA.search(child.name) and child.name != "namespace_metadata.json":
                yield from _within(child)


def _is_minari(folder: Path) -> bool:
    metadata = folder / "metadata.json"
    if not metadata.is_file():
        return False
    with metadata.open("rb") as stream:
        return b'"total_episodes"' in stream.read(1 << 20)


def _in_store(url: str) -> list[str]:
    return sorted(objects_at(url, _NOT_DATA), key=in_counting_order)
