"""The worlds of the coverage and error study, each with a known value."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from offpolicy import worlds
from offpolicy.worlds import World, random_mdp


@dataclass(frozen=True)
class Trial:
    name: str
    world: World
    episodes: int
    kind: str
    """"mild" (bandits and mild mismatch), "hard", or "other": left out of the ratios."""
    logs: int = 2000
    stateless: bool = False

    def log(self, seed):
        log = self.world.log(self.episodes, seed)
        return log.drop("state") if self.stateless else log

    @property
    def sequential_markov(self):
        shows_all = self.world.shown is None and not self.stateless
        return shows_all and self.world.horizon != 1 and self.kind != "other"


def bandit(seed, states=10, actions=5, **options):
    return random_mdp(states, actions, horizon=1, seed=seed, **options)


def rare_rewards(seed):
    """Clicks of 1% on average, and a behavior that favors other items than the target does."""
    world = bandit(seed, 5, 10, mismatch=0.5)
    skewed = np.random.default_rng(seed).dirichlet(np.ones(10), 5)
    return replace(world, rewards=world.rewards * 0.02, behavior=0.02 + 0.8 * skewed)


def first_action_at(world, chance):
    """The behavior takes action 0 only this often, and the target a fifth of the time."""

    def with_first(policy, share):
        rest = policy[:, 1:] / policy[:, 1:].sum(axis=1, keepdims=True)
        return np.column_stack([np.full(len(rest), share), rest * (1 - share)])

    behavior, target = with_first(world.behavior, chance), with_first(world.target, 0.2)
    return replace(world, behavior=behavior, target=target)


def signed(world):
    return replace(world, rewards=4 * world.rewards - 2.5)


def paid_at_end(world):
    rewards = np.zeros(world.transitions.shape)
    rewards[:, :, -1] = world.rewards[:, :, 0]
    return replace(world, rewards=rewards)


def longer_under_target():
    """Each step costs 1, and the target stops half as often: weights of infinite variance."""
    transitions, behavior, target = (
        np.eye(2)[None],
        np.array([[0.7, 0.3]]),
        np.array([[0.85, 0.15]]),
    )
    return World("longer", transitions, np.array(-1.0), np.ones(1), behavior, target)


def sepsis_dynamics():
    """From the icu-sepsis package, by Choudhary, Gupta and Thomas, which need not be imported."""
    if (package := find_spec("icu_sepsis")) is None:
        raise SystemExit("Run: pip install --no-deps icu-sepsis==2.0.1")
    return dict(np.load(next(Path(package.origin).parent.rglob("dynamics.npz"))))


def trials(seed=0, sepsis=None):
    s = iter(range(100 * seed, 100 * seed + 100))

    def mdp(*sizes, **options):
        return random_mdp(*sizes, seed=next(s), **options)

    hidden = {"shown_states": 3, "horizon": 8}
    sees_more = {"shown_states": 2, "behavior_sees_all": True}
    yield Trial("bandit", bandit(next(s), mismatch=0.5), 5000, "mild")
    yield Trial("bandit, deterministic target", bandit(next(s), mismatch=1), 1000, "mild")
    yield Trial("bandit, 1% rewards", rare_rewards(next(s)), 10_000, "mild")
    yield Trial("bandit, log-normal rewards", bandit(next(s), noise="lognormal"), 2000, "mild")
    yield Trial("bandit, signed rewards", signed(bandit(next(s), noise="normal")), 500, "mild")
    yield Trial("bandit, behavior sees more", bandit(next(s), **sees_more), 2000, "mild")
    yield Trial("bandit, rare action", first_action_at(bandit(next(s)), 1 / 3000), 3000, "hard")
    yield Trial("bandit, unsupported action", first_action_at(bandit(next(s)), 0), 2000, "other")
    yield Trial("mild mismatch", mdp(horizon=10, mismatch=0.15), 2000, "mild")
    yield Trial("unequal lengths", mdp(horizon=None, ending=0.15, mismatch=0.15), 2000, "mild")
    yield Trial("moderate mismatch", mdp(horizon=20, mismatch=0.3), 1000, "hard")
    yield Trial("severe mismatch", mdp(horizon=20, mismatch=0.6), 1000, "hard")
    yield Trial("100 steps", mdp(20, horizon=100, mismatch=0.15), 500, "hard")
    yield Trial("100 steps, discounted", mdp(horizon=100, mismatch=0.4, gamma=0.9), 300, "hard")
    yield Trial("40 episodes", mdp(5, 2, horizon=10, mismatch=0.4), 40, "hard")
    yield Trial("deterministic target", mdp(8, 2, horizon=6, mismatch=1), 1000, "hard")
    at_end = paid_at_end(mdp(30, horizon=None, ending=0.1, mismatch=0.4))
    yield Trial("reward at the end", at_end, 2000, "hard")
    yield Trial("log-normal rewards", mdp(horizon=10, noise="lognormal"), 1000, "hard")
    yield Trial("signed rewards", signed(mdp(horizon=15, noise="normal")), 1000, "hard")
    yield Trial("unsupported action", first_action_at(mdp(horizon=4), 0), 2000, "other")
    yield Trial("hidden state", mdp(12, mismatch=0.4, **hidden), 2000, "hard")
    yield Trial("hidden state, few episodes", mdp(6, 2, mismatch=0.5, **hidden), 200, "hard")
    yield Trial("behavior sees more", mdp(8, horizon=5, **sees_more), 2000, "mild")
    yield Trial("blackjack", worlds.blackjack(), 1000, "hard")
    yield Trial("infinite variance", worlds.one_state(), 1000, "other")
    yield Trial("ModelFail", worlds.model_fail(), 1000, "hard")
    yield Trial("ModelWin", worlds.model_win(), 1000, "hard")
    yield Trial("target runs longer, no state", longer_under_target(), 2000, "hard", stateless=True)
    if sepsis:
        for mix in (0.1, 0.25, 0.5):
            world = worlds.icu_sepsis(sepsis, mix)
            yield Trial(f"ICU-Sepsis, mix {mix}", world, 5000, "hard", logs=500)


def fresh_trials(count, seed):
    """Worlds with every setting drawn at random; about half hide part of their state."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        states, hides = int(rng.choice([4, 8, 16, 40])), rng.random() < 0.5
        limited = rng.random() < 0.7
        settings = {
            "horizon": int(rng.choice([1, 3, 5, 10, 20, 40])) if limited else None,
            "ending": 0.0 if limited else float(rng.choice([0.1, 0.25])),
            "mismatch": float(rng.choice([0.15, 0.3, 0.5, 0.8])),
            "noise": str(rng.choice(["none", "bernoulli", "normal", "lognormal"])),
            "shown_states": int(rng.integers(1, states // 2 + 1)) if hides else None,
            "behavior_sees_all": bool(hides and rng.random() < 0.3),
        }
        actions, episodes = int(rng.integers(2, 5)), int(rng.choice([100, 300, 1000, 3000]))
        world = random_mdp(states, actions, seed=int(rng.integers(1 << 30)), **settings)
        shown = ", ".join(f"{name} {value}" for name, value in settings.items() if value)
        name = f"#{number}: {episodes} episodes, {states} states, {actions} actions, {shown}"
        yield Trial(name, world, episodes, "hard", logs=400)
