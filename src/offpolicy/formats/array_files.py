"""HDF5 files and NumPy's archives: named arrays, which are read whole."""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from offpolicy.formats import d3rlpy, memory, transitions
from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.limits import MAX_ARRAYS, MIB, check_elements
from offpolicy.formats.requests.arrays import as_requests
from offpolicy.formats.requests.names import may_hold_lists
from offpolicy.formats.table import Table
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError, listing, needs_extra

_PLAIN_KINDS = "biufUSMm"


class _Contents(NamedTuple):
    arrays: dict[str, Array]
    objects: list[str]
    """The names of arrays that hold something other than numbers or text."""


class _Declared(NamedTuple):
    """What a file says of an array, before any of it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def read_hdf5(file: File, columns: Columns) -> Table:
    with needs_extra("hdf5", "Reading an HDF5 file"):
        import h5py

    with _opened(file, "an HDF5 file") as source, h5py.File(source, "r") as root:
        datasets = _datasets(h5py, root, file.name)
        is_text = {key for key, each in datasets.items() if h5py.check_string_dtype(each.dtype)}
        plain = {
            key: _Declared(each.shape, each.dtype)
            for key, each in datasets.items()
            if each.shape is not None and (each.dtype.kind in _PLAIN_KINDS or key in is_text)
        }
        _check_sizes(file.name, plain)
        arrays = {
            key: np.asarray((datasets[key].asstr() if key in is_text else datasets[key])[()])
            for key in plain
        }
    if "episode_0/rewards" in arrays:
        raise InputError(f"{file.name} lacks the metadata.json of its Minari data set beside it.")
    return _table(_Contents(arrays, [key for key in datasets if key not in plain]), file, columns)


def read_npz(file: File, columns: Columns) -> Table:
    with _opened(file, "a NumPy archive") as source, zipfile.ZipFile(source) as archive:
        members = {each.removesuffix(".npy"): each for each in archive.namelist()}
        declared = {key: _header(archive, member) for key, member in members.items()}
        plain = {key: each for key, each in declared.items() if each.dtype.kind in _PLAIN_KINDS}
        _check_sizes(file.name, plain)
        arrays = {}
        for key in plain:
            with archive.open(members[key]) as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            arrays[key] = array.astype(str) if array.dtype.kind == "S" else array
    return _table(_Contents(arrays, [key for key in members if key not in plain]), file, columns)


@contextmanager
def _opened(file: File, what: str) -> Iterator[Path | IO[bytes]]:
    data = file.gunzipped().data
    if isinstance(data, str):
        raise InputError(f"{file.name} is {what}, which must be a local file. Download it first.")
    try:
        yield io.BytesIO(data) if isinstance(data, bytes) else data
    except InputError:
        raise
    except Exception as error:  # HDF5, zipfile, zlib and NumPy raise a dozen unrelated kinds.
        raise InputError(
            f"Cannot read {file.name} as {what} ({type(error).__name__}: {error!s:.200}). It may "
            "be damaged or unfinished."
        ) from error


def _datasets(h5py: Any, root: Any, name: str) -> dict[str, Any]:
    """By path. No link is followed until all are known to stay within the file."""
    links: dict[str, Any] = {}
    root.visititems_links(links.__setitem__)
    for key, link in links.items():
        if not isinstance(link, h5py.HardLink | h5py.SoftLink):
            raise _elsewhere(name, key)
    items = {key: root[key] for key in links}
    datasets = {key: item for key, item in items.items() if isinstance(item, h5py.Dataset)}
    for key, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise _elsewhere(name, key)
    return datasets


def _elsewhere(name: str, key: str) -> InputError:
    return InputError(
        f"{name}: {key!r} stands for data in another file, which is never opened. Name that "
        "file, or save the arrays in one."
    )


def _header(archive: zipfile.ZipFile, member: str) -> _Declared:
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return _Declared(shape, dtype)


def _check_sizes(name: str, declared: dict[str, _Declared]) -> None:
    rewards = declared.get("rewards", declared.get("reward"))
    is_by_episode = rewards is not None and math.prod(rewards.shape[1:]) > 1
    for key, each in declared.items():
        if key.startswith("observations"):
            check_elements(f"{name}: {key!r}", each.shape[2 if is_by_episode else 1 :])
    # An array without items may still claim any number of lines.
    sizes = (
        math.prod(max(size, 1) for size in each.shape) * max(each.dtype.itemsize, 1)
        for each in declared.values()
    )
    if (size := sum(sizes)) > MAX_ARRAYS:
        raise InputError(
            f"{name} holds {size // MIB:,} MiB of arrays, past the limit of {MAX_ARRAYS // MIB:,} "
            "MiB for a file that is read whole. Save the log as Parquet, which streams."
        )


def _table(contents: _Contents, file: File, columns: Columns) -> Table:
    arrays, name = contents.arrays, file.name
    needed = [key for key in contents.objects if key.partition("/")[0] in transitions.NEEDED]
    if needed or not arrays:
        raise InputError(
            f"{name} holds no arrays of plain numbers for {listing(needed) or 'a log'}. Python "
            "objects are stored as pickles, which are never opened. Save flat arrays, with a "
            "line for each step."
        )
    if d3rlpy.is_dump(arrays):
        table = d3rlpy.from_dump(arrays, name, columns)
    elif transitions.are_transitions(arrays, columns):
        table = transitions.from_dicts([arrays], name, columns)
    else:
        with_lines = {key: values for key, values in arrays.items() if values.ndim}
        is_listed = may_hold_lists(with_lines, columns)
        requests = as_requests(with_lines, name, columns) if is_listed else None
        table = requests or Table(name, memory.from_arrays(with_lines, name).lazy(), unit="row")
    return transitions.with_left_out(table, contents.objects, "they hold objects")
