"""Kinds of world that real logs come from. Each has variants of rising size, drawn at random."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import stats

import offpolicy as op
from offpolicy.worlds import random_mdp

VARIANTS = 4
# Each variant's visitors and slots.
TWO_SLOTS = (1000, 2), (5000, 2), (20_000, 2), (100_000, 2)
MORE_SLOTS = (1000, 3), (2000, 4), (2000, 5), (10_000, 3)


@dataclass(frozen=True)
class Variant:
    evaluate: Callable
    """From a generator to the result for a log drawn with it."""
    value: float
    lift: float = 0.0
    logs: int = 1000
    oracle_is_classic: bool = True
    """Else the classic estimators are biased here, and the answer's own error is the measure."""


def two_policies(rng, actions):
    behavior = 0.5 / actions + 0.5 * rng.dirichlet(np.ones(actions))
    return behavior, 0.5 * behavior + 0.5 * rng.dirichlet(np.ones(actions))


def bandit(behavior, target, means, rows, draw_rewards, logs=1000, **options):
    """`draw_rewards` goes from a generator and each row's mean to the rewards."""

    def evaluate(rng):
        action = rng.choice(len(behavior), rows, p=behavior)
        reward = draw_rewards(rng, means[action])
        log = {"action": action, "reward": reward, "behavior_prob": behavior[action]}
        return op.evaluate(log, target, **options)

    return Variant(evaluate, target @ means, (target - behavior) @ means, logs)


def clicks(rng, means):
    return rng.random(len(means)) < means


def revenue(exponents, rng, variant):
    """A few percent buy, and spend by a Pareto law."""
    exponent, buying = rng.uniform(*exponents), rng.uniform(0.03, 0.07, 3)
    mean_spend = exponent / (exponent - 1)

    def spent(rng, means):
        return clicks(rng, means / mean_spend) * (1 + rng.pareto(exponent, len(means)))

    rows = (3000, 10_000, 10_000, 50_000)[variant]
    return bandit(*two_policies(rng, 3), buying * mean_spend, rows, spent)


def rare_failures(rng, variant):
    rows = (300, 500, 2000, 10_000)[variant]
    return bandit(*two_policies(rng, 3), 1 - rng.uniform(0.001, 0.004, 3), rows, clicks)


def rare_clicks(rows, rng, variant):
    """80 items under softmax logging, 0.5% clicks, and a declared bound of 5%."""
    rates = np.minimum(0.005 * rng.lognormal(-0.125, 0.5, 80), 0.05)
    behavior, target = (np.exp(rng.uniform(*r) * rng.normal(size=80)) for r in ((1, 2), (0, 1)))
    policies = behavior / behavior.sum(), target / target.sum()
    return bandit(*policies, rates, rows, clicks, logs=500, mean_range=(0, 0.05))


def wider_target(function, rng, variant):
    """E[x²] under a wider normal, or Student's t of 3 to 6 degrees, from standard normal draws."""
    p = stats.t(rng.uniform(3, 6)) if variant % 2 else stats.norm(0, rng.uniform(1.5, 2.2))
    rows = (5000, 5000, 1000, 20_000)[variant]

    def evaluate(rng):
        x = rng.normal(size=rows)
        log_p, log_q = p.logpdf(x), stats.norm.logpdf(x)
        if function == "evaluate":
            return op.evaluate({"reward": x * x, "target_logp": log_p, "behavior_logp": log_q})
        normalize = function == "self-normalized"
        return op.expectation(x * x, log_p=log_p, log_q=log_q, self_normalize=normalize)

    return Variant(evaluate, p.var(), p.var() - 1)


def two_slots(rng, variant):
    """Some visitors click the first slot only if the second does not show their favorite."""
    visitors, loyal = (1000, 5000, 20_000, 100_000)[variant], rng.uniform(0.1, 0.35)
    behavior, target = two_policies(rng, 3)
    target = 0.5 * target + 0.5 * np.eye(3)[0]

    def evaluate(rng):
        shown = rng.choice(3, (visitors, 2), p=behavior)
        # A loyal visitor clicks one item whatever is shown: item 0 if the second slot has it.
        second = shown[:, 1] == 0
        reward = np.column_stack([~second, second]) & (rng.random((visitors, 1)) < loyal)
        log = {"action": shown, "reward": reward, "behavior_prob": behavior[shown]}
        return op.evaluate(log, target)

    return Variant(evaluate, loyal, logs=1000 if variant < 3 else 300, oracle_is_classic=False)


def slots_together(sizes, rng, variant):
    """A slot is clicked more if the next shows the same kind of item, whichever it is."""
    visitors, slots = sizes[variant]
    gain = rng.uniform(0.05, 0.4) / (slots - 1)
    behavior, target = np.full(3, 1 / 3), 0.5 * rng.dirichlet(np.ones(3)) + 0.5 * np.eye(3)[0]

    def evaluate(rng):
        shown = rng.choice(3, (visitors, slots), p=behavior)
        chance = np.full(shown.shape, 0.3)
        chance[:, :-1] += gain * (shown[:, :-1] == shown[:, 1:])
        reward = rng.random(shown.shape) < chance
        log = {"action": shown, "reward": reward, "behavior_prob": behavior[shown]}
        return op.evaluate(log, target)

    value = 0.3 * slots + (slots - 1) * gain * target @ target
    lift = (slots - 1) * gain * (target @ target - 1 / 3)
    logs = 1000 if visitors < 100_000 else 300
    return Variant(evaluate, value, lift, logs, oracle_is_classic=False)


def people(outcome, rng, variant):
    """People with many decisions each, a level of their own, and a prompt that helps."""
    count, each = ((30, 100), (37, 170), (60, 20), (300, 10))[variant]
    level, chance, asked = rng.uniform(0, 1.5), rng.uniform(0.4, 0.6), rng.uniform(0.8, 1)
    person = np.repeat(np.arange(count), each)
    base, effect = {"steps": (2.0, 0.3), "clicks": (0.05, 0.02), "shared": (0.2, 0.0)}[outcome]

    def evaluate(rng):
        action = rng.random(len(person)) < chance
        if outcome == "steps":
            reward = rng.normal(base + level * rng.normal(size=count)[person] + effect * action, 2)
        elif outcome == "clicks":
            reward = clicks(rng, base * rng.gamma(2, 0.5, count)[person] + effect * action)
        else:
            reward = (rng.random(count) < base)[person]
        log = {"cluster": person, "action": action, "reward": reward, "treatment_prob": chance}
        return op.evaluate(pl.DataFrame(log), (1 - asked, asked), seed=int(rng.integers(1000)))

    return Variant(evaluate, base + asked * effect, (asked - chance) * effect)


def unfinished(rng, variant):
    """The log stops in the middle of about 2% of the episodes."""
    episodes = (2000, 20_000, 5000, 20_000)[variant]
    shape = {"horizon": 10} if variant < 2 else {"horizon": None, "ending": 0.15}
    world = random_mdp(mismatch=rng.uniform(0.05, 0.2), seed=int(rng.integers(1000)), **shape)
    if variant == 3:
        world = replace(world, rewards=4 * world.rewards - 1, noise="normal")

    def evaluate(rng):
        log = world.log(episodes, int(rng.integers(1 << 30)))
        stop = rng.geometric(0.003, episodes)[log["episode"].to_numpy()]
        log = log.with_columns(
            terminated=pl.col("episode").is_last_distinct(),
            target_prob=world.policy[log["state"], log["action"]],
        )
        return op.evaluate(log.filter(pl.col("step") < stop))

    lift = world.value() - world.value(world.behavior)
    return Variant(evaluate, world.value(), lift, logs=300, oracle_is_classic=False)


KINDS = {
    "revenue, Pareto 1.1 to 1.6": partial(revenue, (1.1, 1.6)),
    "revenue, Pareto 2.1 to 3": partial(revenue, (2.1, 3)),
    "wider target, self-normalized": partial(wider_target, "self-normalized"),
    "wider target, ordinary": partial(wider_target, "ordinary"),
    "wider target, a continuous action": partial(wider_target, "evaluate"),
    "rare failures": rare_failures,
    "rare clicks, 10,000 rows": partial(rare_clicks, 10_000),
    "rare clicks, 100,000 rows": partial(rare_clicks, 100_000),
    "two slots as two steps": two_slots,
    "two slots that pay together": partial(slots_together, TWO_SLOTS),
    "3 to 5 slots that pay together": partial(slots_together, MORE_SLOTS),
    "clusters, a measurement": partial(people, "steps"),
    "clusters, clicks": partial(people, "clicks"),
    "clusters, one outcome each": partial(people, "shared"),
    "2% unfinished": unfinished,
}
