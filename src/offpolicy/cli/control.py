"""`offpolicy control`."""

from typing import Any

import click

import offpolicy as op
from offpolicy.cli import options, tables
from offpolicy.cli.collect import max_steps


@click.command(short_help="Learn a policy by off-policy Monte Carlo control.")
@click.argument("env")
@click.option("--episodes", default=100_000, show_default=True, help="How many to play.")
@options.gamma
@click.option(
    "--method",
    type=click.Choice(["retrace", "textbook"]),
    default="retrace",
    show_default=True,
    help="textbook is pure weighted importance sampling, which stalls on long episodes.",
)
@click.option("--epsilon", default=0.2, show_default=True, help="The share of random actions.")
@max_steps
@options.seed
@click.option("-o", "--output", metavar="POLICY.csv", help="Write the policy: state,action,prob.")
@options.as_json
def control(env: str, output: str | None, as_json: bool, **asked: Any) -> None:
    """Learn a greedy policy in the Gymnasium environment ENV, while playing a soft one.

    States and actions must be discrete.

    \b
    Examples:
      offpolicy control Blackjack-v1 --episodes 300000 --method textbook -o policy.csv
      offpolicy control FrozenLake-v1 --episodes 100000 --gamma 0.99 -o policy.csv
    """
    tables.check_table_output(output)
    result = op.control(env, **asked)
    if output:
        tables.write_table(result.policy, output)
    options.publish(result, as_json)
