"""Past each limit comes a refusal, in a process that has too little memory to do otherwise."""

import gzip
import subprocess
import sys

import pytest
import xlsxwriter
from formats.reading import frame_of

from offpolicy import InputError
from offpolicy.formats.limits import MAX_COLUMNS, MAX_HELD, MAX_LINE, MAX_NESTING, MIB

REPORT_REFUSALS = """
import sys
from offpolicy.formats import open_table
for path in sys.argv[1:]:
    try:
        open_table(path)
    except ValueError as error:
        print(error)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def bomb(start, filler, size):
    """A small gzip file that unpacks to over `size` bytes."""
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * (size // MIB + 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_bombs_are_refused_without_being_held(save, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "reward")
        sheet.write("XFD1048576", 1)
    paths = [
        save(bomb(b"reward\n", b"1", MAX_LINE), "line"),
        save(bomb(b"PAR1", b"\0", MAX_HELD), "parquet"),
        tmp_path / "far.xlsx",
        save(bomb(b"state" + b"".join(b",a%d" % i for i in range(99)), b"\n", 8 * MIB), "policy"),
    ]
    command = [sys.executable, "-c", REPORT_REFUSALS, *map(str, paths)]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    line, held, cells, policy, peak_kib = result.stdout.splitlines()
    assert "line longer than the limit" in line
    assert "held in memory" in held
    assert "1,048,576 rows and 16,384 columns" in cells
    assert "cells for a policy table" in policy
    assert int(peak_kib) * 1024 < 0.75 * MAX_HELD  # About half is the libraries' own.


def test_too_many_columns(save):
    with pytest.raises(InputError, match="columns, past the limit"):
        frame_of(save("action," + ",".join(f"s{i}" for i in range(MAX_COLUMNS))))


@pytest.mark.parametrize(
    "start",
    [
        '{"reward": 1, "x": ',
        '{"reward": 1}\n{"reward": 1, "x": ',
        '{"_label": "1:0:1", "x": ',
        '{"type": "SampleBatch", "rewards": [1], "x": ',
    ],
)
def test_nesting(save, start):
    def nested(depth):
        return save(start + "[" * depth + "1" + "]" * depth + "}\n")

    assert frame_of(nested(MAX_NESTING - 1))["reward"].len()
    with pytest.raises(InputError, match="nested past the limit"):
        frame_of(nested(200_000))
