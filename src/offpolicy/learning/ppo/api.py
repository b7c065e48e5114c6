"""The way in: options are checked before the slow imports begin."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from offpolicy.learning.ppo.interrupts import uninterrupted
from offpolicy.learning.ppo.results import Training
from offpolicy.learning.ppo.settings import checked_options
from offpolicy.support.errors import InputError, needs_extra
from offpolicy.support.files import PathLike
from offpolicy.support.numbers import whole_number

if TYPE_CHECKING:
    from gymnasium import Env


def train(
    env: "str | Env[Any, Any] | Callable[[], Env[Any, Any]]",
    steps: int | None = None,
    seed: int | None = None,
    *,
    output: PathLike | None = None,
    resume: bool = False,
    **settings: Any,
) -> Training:
    """Train a policy by PPO for at least `steps` environment steps.

    Args:
        env: A Gymnasium id, an environment (copied if `envs` is above 1), or a function that
            makes one.
        steps: 100,000 unless given. It counts those that a resumed run has already taken.
        seed: 0 unless given. On one machine, the same seed and settings give the same policy.
        output: A folder for the checkpoint. It is saved as training goes, on Ctrl-C and at the end.
        resume: Go on from the checkpoint in `output`, with the steps, seed and settings there.
        settings: Any field of `Settings`. `clip=None` trains on the unclipped surrogate.
    """
    steps = None if steps is None else whole_number("steps", steps, 1)
    seed = None if seed is None else whole_number("seed", seed, 0)
    options = checked_options(settings)
    if resume and output is None:
        raise InputError("To resume, name the folder of the earlier run (-o DIR, or output=).")
    with uninterrupted(), needs_extra("ppo", "Training with PPO"):
        from offpolicy.learning.ppo.loop import run
    return run(env, steps, seed, options, output, resume)
