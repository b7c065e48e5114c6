"""The loop over an environment's steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from offpolicy.learning.environments import DEFAULT_MAX_STEPS, Env, EnvSource, name_of, opened
from offpolicy.learning.playing.observations import Observations, Seen
from offpolicy.support.arrays import Flags, Floats, Ints, frozen
from offpolicy.support.errors import InputError


@dataclass(frozen=True)
class Played:
    """Whole episodes, row after row."""

    starts: Ints
    seen: list[Seen]
    rewards: Floats
    terminated: Flags
    """For each episode; the others were cut off."""
    last_seen: list[Seen]
    """For each episode, what its last action led to."""

    @property
    def episodes(self) -> int:
        return len(self.terminated)


class Player:
    """One environment, whose random numbers run on from one call to the next."""

    def __init__(
        self, env: Env, seed: int, max_steps: int | None, state_columns: Sequence[str]
    ) -> None:
        self.env, self.name = env, name_of(env)
        self.observations = Observations.of(env.observation_space, state_columns)
        # A stream apart from the environment's: equal draws would tie actions to their outcomes.
        self.rng = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        self._seed: int | None = seed
        own_limit = env.spec.max_episode_steps if env.spec else None
        self._max_steps = max_steps or own_limit or DEFAULT_MAX_STEPS

    @property
    def actions(self) -> range:
        """Empty unless they are discrete."""
        space = self.env.action_space
        if not isinstance(space, spaces.Discrete):
            return range(0)
        return range(int(space.start), int(space.start + space.n))

    def play(self, act: Callable[[Seen, int], Any], episodes: int, enough_steps: int) -> Played:
        """That many episodes, or fewer once they hold enough steps. `act` also gets the step."""
        see, advance, steps = self.observations.see, self.env.step, range(self._max_steps)
        starts, terminated = [0], list[bool]()
        seen, last_seen, rewards = list[Seen](), list[Seen](), list[float]()
        while len(terminated) < episodes and len(rewards) < enough_steps:
            observation, _ = self.env.reset(seed=self._seed)
            self._seed, now = None, see(observation)
            for step in steps:
                seen.append(now)
                observation, reward, ended, cut, _ = advance(act(now, step))
                rewards.append(float(reward))
                now = see(observation)
                if ended or cut:
                    break
            starts.append(len(rewards))
            terminated.append(bool(ended))
            last_seen.append(now)
        if not np.isfinite(earned := frozen(rewards)).all():
            raise InputError(f"{self.name} gave a reward that is NaN or infinite.")
        return Played(frozen(starts, np.int64), seen, earned, np.array(terminated), last_seen)


@contextmanager
def playing(
    env: EnvSource, seed: int, max_steps: int | None, state_columns: Sequence[str] = ()
) -> Iterator[Player]:
    """An environment made here is closed afterwards; the caller's is not."""
    with opened(env, 1) as (instance,):
        yield Player(instance, seed, max_steps, state_columns)
