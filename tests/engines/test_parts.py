"""What the streaming engine reads, holds and leaves behind."""

import errno
import io
import operator
import tempfile

import polars as pl
import pytest
from engines.logs import INTERLEAVED, LOG, POLICY, assert_agrees, written

import offpolicy as op
from offpolicy.engines import local, opening, spill
from offpolicy.engines.opening import open_parts
from offpolicy.engines.parts import InMemory
from offpolicy.log.layout import ReadOptions

STREAM = ReadOptions(engine="stream")


@pytest.fixture
def spills(monkeypatch):
    made = []
    monkeypatch.setattr(
        local, "Spill", lambda buckets: made.append(spill.Spill(buckets)) or made[-1]
    )
    return made


@pytest.mark.parametrize("log, shuffles", [(LOG, 0), (LOG.reverse(), 0), (INTERLEAVED, 1)])
def test_parts_are_small_and_whole_and_regrouped_at_most_once(tmp_path, spills, log, shuffles):
    with open_parts(written(tmp_path, log, 2), STREAM) as parts:
        ids = parts.reduce(lambda part: part.ids.to_list(), operator.add)
        assert parts.reduce(len, max) < 1000
        assert parts.most_episodes >= 500
    assert sorted(ids) == list(range(500))
    assert len(spills) == shuffles


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_only_large_files_stream_by_themselves(tmp_path, monkeypatch, suffix):
    def streams(source, **needs):
        with open_parts(source, ReadOptions(), **needs) as parts:
            return not isinstance(parts, InMemory)

    paths = written(tmp_path, LOG, 2, suffix)
    assert not streams(paths)
    monkeypatch.setattr(opening, "LARGE_BYTES", 100_000)
    assert streams(paths)
    assert not streams(paths[0])
    assert not streams(LOG)
    assert not streams(paths, needs_whole="--features")
    assert not streams(paths, needs_whole=lambda layout: "An array")


def test_a_log_that_changes_between_passes_is_not_misread(tmp_path):
    with open_parts(written(tmp_path, LOG.drop("step"), 1, ".csv"), STREAM) as parts:
        assert parts.reduce(len, operator.add) == LOG.height
        written(tmp_path, INTERLEAVED.drop("step"), 1, ".csv")
        with pytest.raises(op.InputError, match="changed between two readings"):
            parts.reduce(len, operator.add)


def test_only_the_needed_columns_are_read(tmp_path):
    paths = written(tmp_path, LOG.with_columns(comment=pl.lit("long"), score=1.0))
    options = ReadOptions(engine="stream", wanted=lambda name: name == "score")
    with open_parts(paths, options) as parts:
        read = parts.reduce(lambda part: set(part.rows.frame.columns), operator.or_)
    assert "score" in read
    assert "comment" not in read


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_urls(tmp_path, suffix):
    assert_agrees([path.as_uri() for path in written(tmp_path, INTERLEAVED, 2, suffix)])


def test_the_spill_has_no_name_and_is_closed_after_an_interrupt(tmp_path, monkeypatch, spills):
    def interrupted(rows):
        assert not list(tmp_path.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        op.evaluate(INTERLEAVED, interrupted, engine="stream")
    with pytest.raises(ValueError, match="closed file"):
        spills[0].read(0)


def test_a_full_disk_says_what_to_do(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda prefix: Full())
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        op.evaluate(INTERLEAVED, POLICY, engine="stream")
