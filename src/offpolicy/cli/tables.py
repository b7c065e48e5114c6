"""Tables that a command writes with `-o`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from offpolicy.cli.options import check_outputs

if TYPE_CHECKING:
    import polars as pl


def check_table_output(output: str | None, inputs: Iterable[str | None] = ()) -> None:
    """Refuse, before the work, a name that no format goes by or that an input has."""
    from offpolicy.formats import writer_for

    if output is not None:
        check_outputs([output], inputs)
        writer_for(output)


def write_table(table: "pl.DataFrame", output: str) -> None:
    from offpolicy.formats import write_frame

    write_frame(table, output)
    click.echo(f"Wrote {table.height:,} rows to {output}", err=True)
