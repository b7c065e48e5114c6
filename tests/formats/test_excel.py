import zipfile

import pytest
import xlsxwriter
from formats.reading import cells_of, frame_of

from offpolicy import InputError
from offpolicy.formats import open_table

LOG = [["state", "reward"], ["a", 1]]


@pytest.fixture
def workbook(tmp_path):
    def workbook(corner=(0, 0), **sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for i, row in enumerate(rows):
                    sheet.write_row(corner[0] + i, corner[1], row)
        return path

    return workbook


def test_labels_and_numbers_are_exact(workbook):
    rows = [["007", 1 / 3], [7, 1e-12], ["NA", "25%"], ["896748521681811001", 2]]
    cells = cells_of(workbook(Log=[["state", "reward"], *rows]))
    assert cells["state"] == ["007", "7", "NA", "896748521681811001"]
    assert cells["reward"] == [repr(1 / 3), "1e-12", "25%", "2"]


def test_rows_keep_the_sheets_numbers(workbook):
    frame = frame_of(workbook(corner=(2, 1), Log=[["Title"], [], *LOG, [], ["b", 2]]))
    assert frame.drop_nulls().rows() == [(6, "a", "1"), (8, "b", "2")]


def test_the_only_sheet_with_a_table_is_taken(workbook):
    assert cells_of(workbook(Notes=[["Read me"]], Empty=[], Log=LOG))["state"] == ["a"]


def test_among_several_tables_one_must_be_named(workbook):
    path = workbook(Log=LOG, Policy=[["action", "prob"], ["left", 1]])
    with pytest.raises(InputError, match=r"book\.xlsx#Log"):
        frame_of(path)
    with pytest.raises(InputError, match="no sheet 'Plan'"):
        frame_of(f"{path}#Plan")
    assert open_table(f"{path}#Policy").frame.collect().rows() == [("left", "1")]


def test_refusals(workbook, save, tmp_path):
    with pytest.raises(InputError, match="as a workbook"):
        frame_of(save(workbook(Log=LOG).read_bytes()[:900]))
    with pytest.raises(InputError, match="more than one column"):
        frame_of(workbook(Log=[["state", "reward", "reward"], ["a", 1, 2]]))
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("log.csv", "reward\n1\n")
    with pytest.raises(InputError, match="Unpack it"):
        frame_of(tmp_path / "logs.zip")
