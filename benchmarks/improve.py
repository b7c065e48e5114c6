"""What `improve` recommends, with each policy valued by dynamic programming.

    python benchmarks/improve.py DYNAMICS.npz [--first-seed S]

DYNAMICS.npz is the file of that name in the icu-sepsis package.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import offpolicy as op
from offpolicy.worlds import World, icu_sepsis, random_mdp


class Study(NamedTuple):
    name: str
    world: World
    episodes: int
    logs: int
    behavior: str | None = None


def studies(sepsis: World) -> Iterator[Study]:
    yield Study("ICU-Sepsis", sepsis, 100_000, 40)
    yield Study("ICU-Sepsis, behavior estimated", sepsis, 100_000, 10, "estimate")
    for episodes, logs in ((500, 100), (2000, 100), (10_000, 50)):
        yield Study("ICU-Sepsis", sepsis, episodes, logs)
    world = random_mdp(horizon=10)
    yield Study("random world", world, 1000, 200)
    # Every recommendation here is a false one.
    alike = replace(world, transitions=world.transitions[:, [0] * 3], rewards=world.rewards[:, :1])
    yield Study("random world, all actions alike", alike, 1000, 400)
    # Without what it sees, the behavior's table is worse than the behavior itself.
    seeing = replace(world, behavior=0.7 * world.optimal() + 0.1, shown=np.arange(10) % 3)
    yield Study("random world, behavior sees hidden state", seeing, 1000, 200)


def true_value(world: World, policy) -> float:
    """States that the log never shows keep the behavior policy."""
    state, action, prob = (policy[name].to_numpy() for name in ("state", "action", "prob"))
    table = np.zeros_like(world.behavior)
    table[state, action] = prob
    table = table if world.shown is None else table[world.shown]
    return world.value(np.where(table.any(axis=1, keepdims=True), table, world.behavior))


def run(study: Study, first_seed: int) -> str:
    world, lifts, seconds = study.world, [], []
    logged = world.value(world.behavior)
    for seed in range(first_seed, first_seed + study.logs):
        log = world.log(study.episodes, seed)
        start = time.process_time()
        result = op.improve(log, behavior=study.behavior)
        seconds.append(time.process_time() - start)
        if result.recommended:
            lifts.append(true_value(world, result.policy) - logged)
    cells = (
        *(study.name, f"{study.episodes:,}", study.logs, len(lifts)),
        sum(lift >= 0.01 for lift in lifts),
        sum(lift < -1e-12 for lift in lifts),
        f"{statistics.median(lifts):.4f}" if lifts else "",
        f"{statistics.median(seconds):.2f}",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dynamics")
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    print(
        "| world | episodes | logs | recommended | true lift ≥ 0.01 | truly worse "
        "| median true lift | CPU seconds |\n" + "|---" * 8 + "|"
    )
    for each in studies(icu_sepsis(dict(np.load(arguments.dynamics)))):
        print(run(each, arguments.first_seed), flush=True)
