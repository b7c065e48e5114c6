"""How the tests of formats look at a table."""

from offpolicy.formats import LINE, collect, open_tables


def table_of(source, **options):
    (table,) = open_tables(source, **options)
    return table


def frame_of(source, **options):
    """All rows, with their lines in a column 'line'."""
    table = table_of(source, **options)
    frame = collect(table, table.frame)
    if LINE not in frame.columns:
        frame = frame.with_row_index(LINE, table.first_line)
    return frame.rename({LINE: "line"})


def cells_of(source, **options):
    return frame_of(source, **options).drop("line").to_dict(as_series=False)
