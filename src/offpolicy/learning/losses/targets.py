"""Advantages and value targets: sums of one-step errors, traced back through time.

All arrays are [..., step], and a row may hold several episodes one after another:

- `next_value` belongs to the observation that this step led to. At an episode's end that is its
  true last observation, not the first of the next episode.
- `terminated` steps ignore `next_value`; `truncated` steps bootstrap from it. No trace crosses
  either, or a masked step. Results are 0 where masked.
- Results are constants, as targets should be, unless `differentiable` is set.
"""

from typing import NamedTuple

from offpolicy.learning.losses.batch import Batch, Tensor, check_range, constant
from offpolicy.learning.losses.ratios import log_ratio_in


class VTrace(NamedTuple):
    target: Tensor
    """What the value function should move toward."""
    advantage: Tensor
    """What multiplies the gradient of `logp`. The capped ratio is already in it."""


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    *,
    terminated: Tensor,
    truncated: Tensor = False,
    gamma: float = 0.99,
    lam: float = 0.95,
    mask: Tensor | None = None,
    differentiable: bool = False,
) -> Tensor:
    """Generalized advantage estimates. Add `value` for the value function's targets.

    A_t = δ_t + γ λ A_{t+1},   δ_t = reward_t + γ next_value_t - value_t
    """
    batch = Batch(value, reward, next_value, mask=mask)
    error = _one_step_error(batch, reward, value, next_value, terminated, gamma)
    advantage = _trace_back(batch, error, _decay(batch, terminated, truncated, gamma, lam))
    return advantage if differentiable else constant(advantage)


def vtrace(
    logp: Tensor,
    old_logp: Tensor,
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    *,
    terminated: Tensor,
    truncated: Tensor = False,
    gamma: float = 0.99,
    lam: float = 1.0,
    cap: float = 1.0,
    mask: Tensor | None = None,
    differentiable: bool = False,
) -> VTrace:
    """V-trace targets for state values, and the advantages that go with them.

    target_t = value_t + Δ_t,   Δ_t = ρ_t δ_t + γ λ min(r_t, 1) Δ_{t+1},   ρ_t = min(r_t, cap)
    advantage_t = ρ_t (δ_t + γ λ Δ_{t+1})
    """
    check_range("cap", cap, 0)
    batch = Batch(value, logp, old_logp, reward, next_value, mask=mask)
    r = batch.exp(log_ratio_in(batch, logp, old_logp))
    rho = batch.at_most(r, cap)
    error = _one_step_error(batch, reward, value, next_value, terminated, gamma)
    decay = _decay(batch, terminated, truncated, gamma, lam)
    correction = _trace_back(batch, rho * error, decay * batch.at_most(r, 1.0))
    result = VTrace(
        target=batch.numbers("value", value) + correction,
        advantage=rho * (error + decay * _later(batch, correction)),
    )
    return result if differentiable else VTrace(*map(constant, result))


def retrace(
    logp: Tensor,
    old_logp: Tensor,
    reward: Tensor,
    q: Tensor,
    next_value: Tensor,
    *,
    terminated: Tensor,
    truncated: Tensor = False,
    gamma: float = 0.99,
    lam: float = 1.0,
    mask: Tensor | None = None,
    differentiable: bool = False,
) -> Tensor:
    """Retrace targets for `q`, the values of the actions taken.

    target_t = q_t + Δ_t,   Δ_t = δ_t + γ λ min(r_{t+1}, 1) Δ_{t+1}

    `next_value` is Σ_a π(a | s_{t+1}) Q(s_{t+1}, a) under the policy being learned. A step's own
    ratio plays no part: its action is given.
    """
    batch = Batch(q, logp, old_logp, reward, next_value, mask=mask)
    trace = batch.at_most(batch.exp(log_ratio_in(batch, logp, old_logp)), 1.0)
    error = _one_step_error(batch, reward, q, next_value, terminated, gamma)
    decay = _decay(batch, terminated, truncated, gamma, lam)
    target = batch.numbers("q", q) + _trace_back(batch, error, decay * _later(batch, trace))
    return target if differentiable else constant(target)


def _one_step_error(
    batch: Batch,
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    gamma: float,
) -> Tensor:
    ended = _ending(batch, "terminated", terminated)
    future = batch.xp.where(ended, 0.0, batch.numbers("next_value", next_value))
    return batch.numbers("reward", reward) + gamma * future - batch.numbers("value", value)


def _decay(batch: Batch, terminated: Tensor, truncated: Tensor, gamma: float, lam: float) -> Tensor:
    """γ λ where the next step continues the episode, else 0."""
    check_range("gamma", gamma, 0, 1)
    check_range("lam", lam, 0, 1)
    ended = _ending(batch, "terminated", terminated) | _ending(batch, "truncated", truncated)
    return gamma * lam * batch.xp.astype(batch.mask & ~ended, batch.dtype)


def _ending(batch: Batch, name: str, flags: Tensor) -> Tensor:
    # `False` says that no step ends this way. One flag per sequence would mark all its steps.
    return batch.flags(name, flags, spread=flags is False)


def _trace_back(batch: Batch, error: Tensor, decay: Tensor) -> Tensor:
    """Solve x_t = error_t + decay_t x_{t+1} in log2(steps) array operations, not one per step.

    After each round, `error` sums twice as many steps and `decay` is the product across them.
    """
    reach = 1
    while reach < batch.shape[-1]:
        error = error + decay * _later(batch, error, reach)
        decay = decay * _later(batch, decay, reach)
        reach *= 2
    return error


def _later(batch: Batch, values: Tensor, steps: int = 1) -> Tensor:
    """The values that many steps on, and 0 past the end."""
    xp = batch.xp
    return xp.concat([values[..., steps:], xp.zeros_like(values[..., :steps])], axis=-1)
