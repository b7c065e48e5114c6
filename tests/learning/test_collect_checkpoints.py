"""The whole loop: train, collect with one checkpoint, and predict the return of the next."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import offpolicy as op

pytest.importorskip("jax")

STEPS = 4


class Signs(gym.Env):
    """Pays 1 for each action that matches the sign of a fresh uniform number."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = STEPS
        return self._draw(), {}

    def step(self, action):
        reward = float(action == (self.shown[0] > 0))
        self.left -= 1
        return self._draw(), reward, self.left == 0, False, {}

    def _draw(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown


def true_return(policy):
    """By the midpoint rule, from the probabilities that `act` reports."""
    rng, chances = np.random.default_rng(0), []
    for shown in np.linspace(-1, 1, 401)[1::2]:
        action, logp = policy.act([shown], rng)
        chances.append(np.exp(logp) if action == (shown > 0) else 1 - np.exp(logp))
    return STEPS * np.mean(chances)


def test_a_new_checkpoints_return_is_predicted_from_an_older_ones_log(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    before = op.ppo.train(Signs, 256, output=new, envs=4, rollout=64, epochs=2).policy
    shutil.copytree(new, old)
    after = op.ppo.train(Signs, 2560, output=new, resume=True).policy
    op.collect(Signs, old, 4000).write(log := tmp_path / "log.parquet")

    result = op.evaluate(log, target=new, level=0.99)
    assert result.interval[0] < true_return(after) < result.interval[1]
    assert result.logged.interval[0] < true_return(before) < result.logged.interval[1]
    assert result.lift.interval[0] > 0.2
    from_objects = op.evaluate(log, target=after, behavior=before, level=0.99)
    assert from_objects.value == pytest.approx(result.value)
