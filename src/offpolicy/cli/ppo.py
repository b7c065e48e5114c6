"""`offpolicy ppo`: train a policy in a Gymnasium environment."""

import json
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from offpolicy.learning.ppo import train
from offpolicy.learning.ppo.settings import DEFAULT_STEPS, Settings

EXAMPLES = """\b
Examples:
  offpolicy ppo CartPole-v1 --steps 100000
  offpolicy ppo Pendulum-v1 --envs 8 --rollout 256 --lr 1e-3 --gamma 0.95 --anneal -o pendulum
  offpolicy ppo Pendulum-v1 --steps 200000 -o pendulum --resume
"""


def setting_options(command: Any) -> Any:
    """Add an option for each field of `Settings`."""
    for setting in reversed(fields(Settings)):
        name = setting.name.replace("_", "-")
        command = click.option(
            f"--{name}/--no-{name}" if setting.type is bool else f"--{name}",
            type=setting.type if setting.type in (bool, int) else float,
            default=setting.default,
            show_default=True,
            help=setting.metadata["meaning"],
        )(command)
    return command


@click.command(epilog=EXAMPLES, short_help="Train a policy by PPO in a Gymnasium environment.")
@click.argument("env")
@click.option("--steps", default=DEFAULT_STEPS, show_default=True, help="Environment steps in all.")
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same policy.")
@setting_options
@click.option("--no-clip", is_flag=True, help="Train on the unclipped surrogate.")
@click.option("-o", "--output", metavar="DIR", help="A folder for the checkpoint.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in DIR, with its settings.")
@click.option("--json", "as_json", is_flag=True, help="Print the result and history as JSON.")
@click.pass_context
def ppo(
    context: click.Context,
    /,
    env: str,
    no_clip: bool,
    output: str | None,
    resume: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a policy by PPO in the Gymnasium environment ENV, and score it on greedy episodes."""
    # Only what was typed is passed on, so that a resumed run keeps its own settings.
    given = {
        name: value
        for name, value in settings.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    if no_clip:
        if "clip" in given:
            raise click.UsageError("Give --clip or --no-clip, not both.")
        given["clip"] = None

    _cache_compilations()
    try:
        result = train(env, output=output, resume=resume, **given)
    except KeyboardInterrupt:
        from offpolicy.policies.checkpoint import is_checkpoint

        if output is not None and is_checkpoint(output):
            click.echo(f"\nThe run is saved in {output}. Add --resume to go on.", err=True)
        raise
    click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result))
    if output is not None:
        click.echo(f"Saved in {output}. Use it as --policy, --target or --behavior.", err=True)


def _cache_compilations() -> None:
    """This choice affects a whole process, so `train` does not make it."""
    with suppress(OSError, RuntimeError):  # No home, or none to write to: compile each time.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "offpolicy/jax")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
