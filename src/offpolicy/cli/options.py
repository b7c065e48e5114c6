"""Options that several commands share. Each is named as the Python argument that it becomes."""

import glob
import json
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import click

from offpolicy.support.files import check_output

Decorator = Callable[[Any], Any]

POLICY_FORMS = (
    "A table file, a column, uniform, uniform:N, always:ACTION, columns:PREFIX, choice:COLUMN or "
    "rule:SQL. For lists, by the candidates' scores: top:COLUMN, softmax:COLUMN[,TEMPERATURE] or "
    "epsilon:SHARE,COLUMN."
)


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _as_columns(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not ROLE=NAME, as in reward=click.")
        columns[role] = f"{columns[role]},{name}" if role in columns else name
    return columns


def once(advice: str) -> dict[str, Any]:
    """For an option that would otherwise drop all but the last of its values in silence."""

    def only(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(values) > 1:
            raise click.BadParameter(f"it is given {len(values)} times. {advice}")
        return values[0] if values else None

    return {"multiple": True, "callback": only}


# For an option whose values add up, as a list with commas.
JOINED: dict[str, Any] = {
    "multiple": True,
    "callback": lambda _, __, names: ",".join(names) or None,
}

logs = click.argument("logs", metavar="LOG...", nargs=-1, required=True)
target = click.option(
    "--target",
    metavar="POLICY",
    help=f"The policy to judge. {POLICY_FORMS}",
    **once("For several, use: offpolicy compare"),
)
behavior = click.option(
    "--behavior",
    "--behaviour",
    metavar="POLICY",
    help="The policy that wrote the log, if it has no probabilities: as --target, or 'estimate'.",
)
gamma = click.option("--gamma", default=1.0, show_default=True, help="The discount.")
level = click.option("--level", default=0.95, show_default=True, help="The intervals' coverage.")
seed = click.option(
    "--seed", default=0, show_default=True, help="The same seed gives the same result."
)
return_range = click.option(
    "--return-range",
    type=(float, float),
    metavar="LOW HIGH",
    help="What any episode can earn. By default it is taken from the log.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report = click.option("--report", metavar="FILE.html", help="Also write a self-contained report.")
reading = together(
    click.option(
        "--column",
        "columns",
        metavar="ROLE=NAME",
        multiple=True,
        callback=_as_columns,
        help="Name a role's column: reward=click, state=a,b for several, cluster= for none.",
    ),
    click.option("--format", metavar="NAME", help="The log's format, if its content misleads."),
    click.option(
        "--encoding", metavar="NAME", help="Of text that is not UTF-8: shift_jis, cp1251."
    ),
    click.option("--one-step", is_flag=True, help="Every row is an episode of its own."),
    click.option(
        "--episode-ids",
        type=click.Choice(["global", "per-file", "endings"]),
        help="Whether an id in two files is one episode; or that each ending starts a new one.",
    ),
    click.option("--density", is_flag=True, help="Probabilities are densities, and may exceed 1."),
)
engine = click.option(
    "--engine",
    type=click.Choice(["auto", "memory", "stream", "ray"]),
    help="Where the log is worked on. By default large files are streamed.",
)


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before the work, an output that cannot be written or would replace an input."""
    named = [name for name in inputs if name]
    for output in filter(None, outputs):
        matched = [path for name in named for path in glob.glob(name, recursive=True)]  # noqa: PTH207
        check_output(output, [*named, *matched])


def publish(result: Any, as_json: bool, report: str | None = None) -> None:
    """Print a result, after writing its report."""
    if report:
        click.echo(f"Wrote {result.report(report)}", err=True)
    if as_json:
        click.echo(json.dumps(result.to_dict(), allow_nan=False))
    else:
        from offpolicy.printing.printable import outline
        from offpolicy.printing.terminal import show

        show(outline(result))
