"""A log from a policy that acts in a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from offpolicy.log.layout import Columns
from offpolicy.log.log import Log
from offpolicy.log.reading import read_log
from offpolicy.support.errors import InputError, needs_extra
from offpolicy.support.forks import check_fork
from offpolicy.support.numbers import checked_seed, whole_number
from offpolicy.support.progress import progress

if TYPE_CHECKING:
    from offpolicy.learning.environments import EnvSource
    from offpolicy.learning.playing.player import Episodes

# Steps are packed into columns this often: as Python objects they take many times the memory.
_STEPS_AT_ONCE = 8192


def collect(
    env: "EnvSource",
    policy: Any,
    episodes: int = 1000,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    columns: Columns | None = None,
) -> Log:
    """Run a policy, and log its decisions in the form that `evaluate` reads.

    Args:
        env: A Gymnasium id, an environment, or a function that makes one.
        policy: A table, array or dict; "uniform" or "always:ACTION"; a PPO policy or its folder;
            a function from a frame (`step`, and `state` or `obs_0`, ...) to [rows, actions] or
            to a PyTorch distribution; `rule` or `log_prob`; or a Stable-Baselines3 model.
        episodes: How many to play.
        seed: For the environment and the policy. The same seed gives the same log.
        max_steps: Episodes are cut off here, and marked truncated. It takes the place of the
            environment's time limit. By default it is that limit, or 10,000 where there is none.
        columns: Names for the parts of a tuple state, as in {"state": "sum,dealer,ace"}. The log
            gets these columns too, and a policy table may have them in place of `state`.

    Returns:
        A log with episode, step, state and/or obs_0, ..., action and behavior_prob (if continuous,
        action_0, ... and, but for a rule, behavior_logp), reward, terminated and truncated.
    """
    check_fork()
    episodes, seed = whole_number("episodes", episodes, 1), checked_seed(seed)
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1)
    parts = _state_parts(columns or {})
    with needs_extra("gym", "Collecting a log"):
        from offpolicy.learning.playing.player import playing
        from offpolicy.learning.playing.policies import actor_for

    frames, done = [], 0
    with (
        playing(env, seed, max_steps, parts) as player,
        progress("Collecting", episodes) as advance,
    ):
        actor = actor_for(policy, player)
        while done < episodes:
            played = player.play(actor.act, episodes - done, _STEPS_AT_ONCE)
            observed = player.observations.columns(played.observations)
            frames.append(_rows(played, done, observed | actor.drain(observed)))
            done += played.episodes
            advance(played.episodes)
    # An environment pays step by step, even if an episode's rewards are all alike.
    roles: Columns = {"outcome": "", "state": parts} if parts else {"outcome": ""}
    return read_log(pl.concat(frames, rechunk=True), columns=roles, density=not player.actions)


def _state_parts(columns: Columns) -> list[str]:
    if set(columns) - {"state"}:
        raise InputError("In collect, only a state's parts can be named, as in state=a,b.")
    names = columns.get("state", ())
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def _rows(played: "Episodes", first_episode: int, decisions: dict[str, Any]) -> pl.DataFrame:
    episode = np.repeat(np.arange(played.episodes), np.diff(played.starts))
    row = np.arange(len(episode))
    is_last = row + 1 == played.starts[episode + 1]
    columns = {
        "episode": first_episode + episode,
        "step": row - played.starts[episode],
        **decisions,
        "reward": played.rewards,
        "terminated": is_last & played.terminated[episode],
        "truncated": is_last & ~played.terminated[episode],
    }
    return pl.DataFrame(columns)
