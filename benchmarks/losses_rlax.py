"""The losses beside rlax's, on random sequences in float64.

    python benchmarks/losses_rlax.py

Needs rlax (requirements/ppo.txt) and offpolicy in one environment. Exits with 1 if any differ.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax

from offpolicy.learning import losses

TOLERANCE = 1e-10
LENGTHS = (1, 2, 7, 64, 257)
CASES_PER_LENGTH = 10
ACTIONS = 3


def pairs(steps: int, rng: np.random.Generator) -> Iterator[tuple[str, Any, Any]]:
    """A name, our result and rlax's. Arrays about states have one more row than there are steps."""
    gamma, lam, cap, clip = rng.uniform([0.8, 0.5, 0.5, 0.05], [1.0, 1.0, 3.0, 0.5]).tolist()
    target, behavior = rng.dirichlet(np.ones(ACTIONS), size=(2, steps + 1))
    action = np.array([rng.choice(ACTIONS, p=row) for row in behavior])
    taken = np.arange(steps + 1), action
    q, value = rng.normal(size=(steps + 1, ACTIONS)), rng.normal(size=steps + 1)
    reward, advantage = rng.normal(size=(2, steps))
    terminated = rng.random(steps) < 0.1
    discount = gamma * ~terminated
    logp, old_logp = jnp.log(target[taken][:-1]), jnp.log(behavior[taken][:-1])
    shared = {"terminated": terminated, "gamma": gamma, "lam": lam}

    def our_surrogate(logp: jax.Array) -> jax.Array:
        return losses.surrogate(logp, old_logp, advantage, clip)

    def their_surrogate(logp: jax.Array) -> jax.Array:
        return -rlax.clipped_surrogate_pg_loss(jnp.exp(logp - old_logp), advantage, clip)

    yield "surrogate", our_surrogate(logp), their_surrogate(logp)
    yield "its gradient", jax.grad(our_surrogate)(logp), jax.grad(their_surrogate)(logp)

    yield (
        "GAE",
        losses.gae(reward, value[:-1], value[1:], **shared),
        rlax.truncated_generalized_advantage_estimation(reward, discount, lam, value),
    )

    ours = losses.vtrace(logp, old_logp, reward, value[:-1], value[1:], cap=cap, **shared)
    theirs = rlax.vtrace_td_error_and_advantage(
        value[:-1], value[1:], reward, discount, jnp.exp(logp - old_logp), lam, cap, cap
    )
    yield "V-trace target", ours.target, value[:-1] + theirs.errors
    yield "V-trace advantage", ours.advantage, theirs.pg_advantage

    q_taken, next_value = q[taken][:-1], (target * q).sum(axis=1)[1:]
    before, after = slice(None, -1), slice(1, None)
    their_error = rlax.retrace(
        *(q[before], q[after], action[before], action[after], reward, discount),
        *(target[after], behavior[taken][after], lam),
        eps=0.0,
    )
    our_target = losses.retrace(logp, old_logp, reward, q_taken, next_value, **shared)
    yield "Retrace", our_target, q_taken + their_error


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    gaps = defaultdict(list)
    for steps in LENGTHS * CASES_PER_LENGTH:
        for name, ours, theirs in pairs(steps, rng):
            gaps[name].append(np.abs(ours - theirs).max())
    print(f"| against rlax {rlax.__version__} | largest difference |\n|---|---|")
    for name, found in gaps.items():
        print(f"| {name} | {np.max(found):.0e} |")
    sys.exit(0 if np.max(list(gaps.values())) < TOLERANCE else 1)
