"""`offpolicy collect`."""

import json
from typing import Any

import click

import offpolicy as op
from offpolicy.cli import options, tables

max_steps = click.option(
    "--max-steps",
    type=int,
    help="Cut episodes off here, in place of the environment's time limit (or of 10,000 steps).",
)


def _role_and_names(
    _: click.Context, __: click.Parameter, text: str | None
) -> dict[str, str] | None:
    if not text:
        return None
    role, _equals, names = text.partition("=")
    return {role: names}


@click.command()
@click.argument("env")
@click.option(
    "--policy",
    metavar="POLICY",
    required=True,
    help="A table file, a folder from `offpolicy ppo`, uniform, always:ACTION or rule:SQL.",
)
@click.option("--episodes", default=1000, show_default=True, help="How many to play.")
@max_steps
@click.option(
    "--column",
    "columns",
    metavar="state=A,B",
    callback=_role_and_names,
    help="Name the parts of a tuple state, in the log and in the policy table.",
)
@options.seed
@click.option(
    "-o", "--output", metavar="LOG", required=True, help="CSV, TSV, JSON Lines, Parquet or Arrow."
)
@options.as_json
def collect(env: str, output: str, as_json: bool, **asked: Any) -> None:
    """Write a log of a policy in the Gymnasium environment ENV.

    \b
    Examples:
      offpolicy collect FrozenLake-v1 --policy uniform --episodes 10000 -o log.csv
      offpolicy collect Blackjack-v1 --policy policy.csv --episodes 50000 -o log.parquet
      offpolicy collect CartPole-v1 --policy checkpoint/ --episodes 200 -o log.parquet
    """
    tables.check_table_output(output, [asked["policy"]])
    log = op.collect(env, **asked)
    log.write(output)
    mean_return = float(log.reward.sum()) / log.episodes
    click.echo(
        f"Wrote {log.episodes:,} episodes, {log.steps:,} steps, to {output}. "
        f"Their mean return is {mean_return:.4g}.",
        err=True,
    )
    if as_json:
        summary = {"episodes": log.episodes, "steps": log.steps, "mean_return": mean_return}
        click.echo(json.dumps(summary, allow_nan=False))
