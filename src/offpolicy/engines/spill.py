"""Buckets of rows on disk."""

import io
import tempfile
import threading
from array import array
from contextlib import suppress

import polars as pl


class Spill:
    """All buckets share one private file. It has no name, so even a killed process leaves none."""

    def __init__(self, buckets: int) -> None:
        self._file = tempfile.TemporaryFile(prefix="offpolicy-")  # noqa: SIM115
        self._reading = threading.Lock()
        self._starts = [array("q") for _ in range(buckets)]
        self._sizes = [array("q") for _ in range(buckets)]

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, bucket: int, frame: pl.DataFrame) -> None:
        data = packed(frame)
        try:
            self._starts[bucket].append(self._file.seek(0, io.SEEK_END))
            self._sizes[bucket].append(self._file.write(data))
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot regroup the log in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for a copy of it.",
            ) from error

    def read(self, bucket: int) -> pl.DataFrame | None:
        """A bucket's rows in the order in which they were added; None if it has none."""
        fragments = []
        with self._reading:
            for start, size in zip(self._starts[bucket], self._sizes[bucket], strict=True):
                self._file.seek(start)
                fragments.append(self._file.read(size))
        return pl.concat(map(unpacked, fragments), rechunk=True) if fragments else None

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported once already.
            self._file.close()


def packed(frame: pl.DataFrame) -> bytes:
    """Rows as they lie on disk and travel between machines."""
    return frame.write_ipc_stream(None, compression="lz4").getvalue()


def unpacked(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
