"""`offpolicy evaluate` and `offpolicy compare`."""

import sys
from collections.abc import Iterable
from typing import Any

import click

import offpolicy as op
from offpolicy.cli import options

NOT_RELIABLE = 3

estimated_propensities = click.option(
    "--estimated-propensities",
    is_flag=True,
    help="The behavior's probabilities come from a model of your own, not from the policy itself.",
)

_judging = options.together(
    options.behavior,
    estimated_propensities,
    options.gamma,
    click.option(
        "--estimator",
        "estimators",
        metavar="NAME",
        help="Compute only these; the first is the headline. Such as auto, wis (snips), ois (ips), "
        "dr or model (dm); `offpolicy estimators` lists them all.",
        **options.JOINED,
    ),
    click.option(
        "--features",
        metavar="A,B",
        help="Columns that describe the state, for a model or an estimated behavior: 'obs_*'.",
        **options.JOINED,
    ),
    options.return_range,
    click.option(
        "--mean-range",
        type=(float, float),
        metavar="LOW HIGH",
        help="What any action can earn on average, such as a click rate of 0 to 0.05.",
    ),
    click.option("--monitor", is_flag=True, help="Intervals for repeated looks at a growing log."),
    click.option(
        "--items",
        metavar="FILE",
        help="A row for each item, with its item_group or item_features, logged or not.",
    ),
    click.option(
        "--bandwidth",
        type=float,
        metavar="WIDTH",
        help="Of the kernel around a target's price or dose. By default it is chosen from the log.",
    ),
    click.option("--guaranteed", is_flag=True, help="A finite-sample bound; needs --return-range."),
    click.option(
        "--by",
        metavar="COLUMN",
        help="Give the same for each value of this column.",
        **options.once("Segments come from one column."),
    ),
    options.level,
    options.seed,
    options.reading,
    options.engine,
    click.option("--require-reliable", is_flag=True, help="Exit with 3 unless all is reliable."),
    options.as_json,
    options.report,
)


@click.command()
@options.logs
@options.target
@_judging
def evaluate(
    logs: tuple[str, ...], require_reliable: bool, as_json: bool, report: str | None, **asked: Any
) -> None:
    """Estimate a policy's value from a log, and say whether to trust it.

    A log has one row for each decision: episode, step, state, action, reward, behavior_prob.

    \b
    Examples:
      offpolicy evaluate log.csv --target policy.csv
      offpolicy evaluate clicks.parquet --column reward=click --target new_prob --by country
      offpolicy evaluate lists.parquet --target top:new_score --behavior softmax:score
      offpolicy evaluate stays/*.csv --target policy.csv --behavior estimate --report out.html
    """
    options.check_outputs([report], [*logs, asked["target"], asked["behavior"]])
    result = op.evaluate(list(logs), **asked)
    options.publish(result, as_json, report)
    if require_reliable:
        _require_reliable([result])


@click.command()
@options.logs
@click.option(
    "--target",
    "targets",
    metavar="POLICY",
    multiple=True,
    required=True,
    help=f"Once for each policy. {options.POLICY_FORMS}",
)
@_judging
def compare(
    logs: tuple[str, ...], require_reliable: bool, as_json: bool, report: str | None, **asked: Any
) -> None:
    """Rank several policies on one log, and say which are told apart.

    \b
    Example:
      offpolicy compare log.csv --target a.csv --target b.csv --target uniform
    """
    options.check_outputs([report], [*logs, *asked["targets"], asked["behavior"]])
    result = op.compare(list(logs), **asked)
    options.publish(result, as_json, report)
    if require_reliable:
        _require_reliable(result.results.values())


def _require_reliable(results: Iterable["op.Evaluation"]) -> None:
    """Every target and metric counts. Segments do not: some are always thin."""
    if any(r.verdict != "reliable" for each in results for r in (each, *each.metrics.values())):
        click.echo("The result is not reliable, and --require-reliable was given.", err=True)
        sys.exit(NOT_RELIABLE)
