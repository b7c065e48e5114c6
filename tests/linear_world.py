"""A world with a measurement for its state, whose values have a closed form.

x′ = 0.8 x + 0.5 a + noise, and the reward is x − 0.3 a + noise. All is linear, so a policy that
ignores x is worth its mean action times what a = 1 is worth.
"""

import numpy as np
import polars as pl


def value(mean_action, steps, gamma=1.0, ending=0.0):
    step = np.arange(steps)
    mean_x = 0.5 * (1 - 0.8**step) / 0.2
    return mean_action * float((gamma * (1 - ending)) ** step @ (mean_x - 0.3))


def log(episodes, steps, *, ending=0.0, continuous=False, seed=0):
    """The behavior takes a = 1 less often where x is high. Continuous, a is normal around 0.5."""
    rng = np.random.default_rng(seed)
    episode, x, frames = np.arange(episodes), rng.normal(size=episodes), []
    for step in range(steps):
        chance = 0.5 - 0.2 * np.tanh(x)
        action = (rng.random(len(x)) < chance).astype(int)
        logging = {"behavior_prob": np.where(action, chance, 1 - chance)}
        if continuous:
            action = rng.normal(0.5, 1, len(x))
            logging = {"behavior_logp": -((action - 0.5) ** 2 + np.log(2 * np.pi)) / 2}
        ended = rng.random(len(x)) < ending
        reward = x - 0.3 * action + rng.normal(0, 0.3, len(x))
        columns = {"episode": episode, "step": step, "x": x, "action": action, "reward": reward}
        endings = {"terminated": ended, "truncated": ~ended & (step == steps - 1)}
        frames.append(pl.DataFrame(columns | logging | endings))
        x = 0.8 * x + 0.5 * action + rng.normal(0, 0.5, len(x))
        episode, x = episode[~ended], x[~ended]
    return pl.concat(frames).sort("episode", "step")
