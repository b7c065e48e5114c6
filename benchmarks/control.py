"""Monte Carlo control in Gymnasium, with each learned policy valued by dynamic programming.

python benchmarks/control.py [blackjack] [frozenlake] [speed] [--first-seed S]
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np
import polars as pl

import offpolicy as op
from offpolicy.worlds import World

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
HANDS = list(product(range(4, 22), range(1, 11), (0, 1)))


def drawn(total: int, ace: int, card: int) -> tuple[int, int]:
    """A hand's sum, and whether it counts an ace as 11, after one more card."""
    hard = total - 10 * ace + card
    return (hard + 10, 1) if (ace or card == 1) and hard <= 11 else (hard, 0)


@cache
def dealer(total: int, ace: int) -> dict[int, float]:
    if total >= 17:
        return {total: 1.0}
    finals = defaultdict(float)
    for card, chance in CARDS.items():
        for final, then in dealer(*drawn(total, ace, card)).items():
            finals[final] += chance * then
    return finals


def blackjack() -> tuple[World, list[str]]:
    """Blackjack-v1, and its states' labels. A natural looks like any soft 21, but wins ties."""
    states = [(*hand, False) for hand in HANDS] + [(21, shown, 1, True) for shown in CARDS]
    index, size = {state: i for i, state in enumerate(states)}, len(states)
    loss, tie, win = range(size, size + 3)
    moves, start = np.zeros((size, 2, size + 3)), np.zeros(size)
    for (total, shown, ace, natural), state in index.items():
        for card, chance in CARDS.items():
            after, usable = drawn(total, ace, card)
            moves[state, 1, index.get((after, shown, usable, False), loss)] += chance
            hand = drawn(*drawn(0, 0, shown), card)
            for final, then in dealer(*hand).items():
                wins = final > 21 or total > final or (natural and hand[0] < 21)
                moves[state, 0, win if wins else tie if total == final else loss] += chance * then
    for first, second, shown in product(CARDS, repeat=3):
        total, ace = drawn(*drawn(0, 0, first), second)
        start[index[total, shown, ace, total == 21]] += CARDS[first] * CARDS[second] * CARDS[shown]
    even, rewards = np.full((size, 2), 0.5), np.append(np.zeros(size), [-1, 0, 1])
    labels = [",".join(map(str, state[:3])) for state in states]
    return World("Blackjack-v1", moves, rewards, start, even, even), labels


def frozen_lake() -> tuple[World, list[int]]:
    lake = gym.make("FrozenLake-v1").unwrapped
    size = lake.observation_space.n
    moves, rewards = np.zeros((2, size, 4, 2 * size))
    for state, action in product(range(size), range(4)):
        for chance, following, reward, ends in lake.P[state][action]:
            moves[state, action, following + size * ends] += chance
            rewards[state, action, following + size * ends] = reward
    even = np.full((size, 4), 0.25)
    world = World("FrozenLake-v1", moves, rewards, lake.initial_state_distrib, even, even, 0.99)
    return world, list(range(size))


def true_value(world: World, labels: list, policy: pl.DataFrame) -> float:
    rows = defaultdict(lambda: np.zeros(world.behavior.shape[1]))
    for state, action, prob in policy.iter_rows():
        rows[state][action] = prob
    return world.value(np.array([rows[label] for label in labels]))


def learned(world: World, labels: list, episodes: int, method: str, seeds: range) -> list[float]:
    runs = (
        op.control(world.name, episodes, gamma=world.gamma, method=method, seed=seed)
        for seed in seeds
    )
    return [true_value(world, labels, run.policy) for run in runs]


def judge_blackjack(first_seed: int) -> None:
    world, labels = blackjack()
    best = world.value(world.optimal())
    for method in ("retrace", "textbook"):
        values = learned(world, labels, 300_000, method, range(first_seed, first_seed + 5))
        gaps = " ".join(f"{best - value:.4f}" for value in values)
        print(f"Blackjack, {method}: short of the optimal {best:.4f} by {gaps}", flush=True)


def judge_frozen_lake(first_seed: int) -> None:
    world, labels = frozen_lake()
    best = world.value(world.optimal())
    for method, count in (("retrace", 20), ("textbook", 5)):
        values = learned(world, labels, 100_000, method, range(first_seed, first_seed + count))
        shares = [value / best for value in values]
        print(
            f"FrozenLake, {method}: {sum(share >= 0.9 for share in shares)} of {count} reach 90% "
            f"of the optimal {best:.4f}; median {statistics.median(shares):.3f}, "
            f"least {min(shares):.3f}",
            flush=True,
        )


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def bare(name: str, steps: int) -> None:
    """The environment alone, with actions drawn beforehand."""
    env = gym.make(name, disable_env_checker=True)
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist():
        if any(env.step(action)[2:4]):
            env.reset()


def judge_speed(_: int) -> None:
    """With epsilon 1, control plays the same uniform policy as the other two."""
    for name in ("Blackjack-v1", "FrozenLake-v1", "CartPole-v1"):
        steps = op.collect(name, "uniform", 10_000).steps
        works = {
            "environment alone": lambda name=name, steps=steps: bare(name, steps),
            "collect": lambda name=name: op.collect(name, "uniform", 10_000),
        }
        if name != "CartPole-v1":
            works["control"] = lambda name=name: op.control(name, 10_000, epsilon=1.0)
        costs = (
            f"{label} {1e6 * min(seconds(work) for _ in range(3)) / steps:.1f}"
            for label, work in works.items()
        )
        print(f"{name}, microseconds a step: {', '.join(costs)}", flush=True)


PARTS = {"blackjack": judge_blackjack, "frozenlake": judge_frozen_lake, "speed": judge_speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.first_seed)
