"""Worlds with one continuous action, a known logging density and a deterministic target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit, ndtr
from scipy.stats import norm

FEATURES = ["x0", "x1", "x2", "list_price"]


@dataclass(frozen=True)
class Customers:
    x0: np.ndarray
    x1: np.ndarray
    x2: np.ndarray
    list_price: np.ndarray

    @staticmethod
    def drawn(rng, rows):
        return Customers(*rng.normal(size=(3, rows)), 20 * np.exp(rng.uniform(-1, 1, rows)))


def even(low, high):
    def logging(rng, c):
        ends = [
            np.broadcast_to(end(c) if callable(end) else end, c.x0.shape) for end in (low, high)
        ]
        return rng.uniform(*ends), 1 / (ends[1] - ends[0])

    return logging


def normal(center, spread):
    def logging(rng, c):
        action = rng.normal(center(c), spread)
        return action, norm.pdf(action, center(c), spread)

    return logging


def noisy(spread):
    return lambda rng, mean, action: mean + rng.normal(0, spread, len(mean))


def bought(rng, mean, price):
    return price * (rng.random(len(mean)) < mean / price)


def clicked(rng, mean, action):
    return 1.0 * (rng.random(len(mean)) < mean)


@dataclass(frozen=True)
class World:
    name: str
    logging: Callable
    mean: Callable
    reward: Callable
    target: Callable

    def log(self, rows, seed):
        rng = np.random.default_rng([seed, rows, *self.name.encode()])
        c = Customers.drawn(rng, rows)
        action, density = self.logging(rng, c)
        reward = self.reward(rng, self.mean(c, action), action)
        columns = {"action": action, "behavior_prob": density, "reward": reward}
        return pl.DataFrame({**vars(c), **columns, "new": self._actions(c)})

    @cached_property
    def value(self):
        c = Customers.drawn(np.random.default_rng(0), 4_000_000)
        return float(self.mean(c, self._actions(c)).mean())

    def _actions(self, c):
        return self.target(c) + np.zeros(len(c.x0))


def revenue(c, price):
    return price * (10 + 2 * c.x0 + np.sin(2 * c.x1) - price)


def sales(c, price):
    return price * expit(0.7 * c.x0 - 6 * (price / c.list_price - 1))


def capacity(c, price):
    return price * np.minimum(10 + c.x0 - price, 4)


def reserve(c, bid):
    return (8 + c.x0 - bid) * (bid > 4)


def auction(c, bid):
    return (6 + c.x0 - bid) * ndtr((bid - 3 - 0.5 * c.x0 - 0.3 * c.x1) / 0.3)


def response(c, dose):
    return np.exp(-np.square(dose - 2 - 0.5 * c.x0) / 0.5) + 0.3 * c.x1


AROUND_LIST = even(lambda c: 0.8 * c.list_price, lambda c: 1.2 * c.list_price)
WIDE = even(1, 9)

TUNED = [
    World("smooth revenue", WIDE, revenue, noisy(3), lambda c: 5 + np.tanh(c.x0)),
    World("one price for all", WIDE, revenue, noisy(10), lambda c: 3.5),
    World("near the edge", WIDE, revenue, noisy(3), lambda c: 8.7),
    World("at the edge", WIDE, revenue, noisy(3), lambda c: 9.0),
    World("clipped to both edges", WIDE, revenue, noisy(3), lambda c: (5 + 4 * c.x0).clip(1, 9)),
    World("straight demand", WIDE, lambda c, a: 10 + c.x0 - a, noisy(2), lambda c: 5.5),
    World("kink at the target", WIDE, capacity, noisy(2), lambda c: (6 + c.x0).clip(2, 8.5)),
    World("bid above a reserve", even(1, 7), reserve, noisy(1), lambda c: 4.2),
    World("list price, 5% up", AROUND_LIST, sales, bought, lambda c: 1.05 * c.list_price),
    World("list price, 20% down", AROUND_LIST, sales, bought, lambda c: 0.8 * c.list_price),
    World(
        "narrow normal logging",
        normal(lambda c: 4 + 0.5 * c.x0, 0.3),
        revenue,
        noisy(3),
        lambda c: 4.4 + 0.5 * c.x0,
    ),
    World(
        "dose, confounded logging",
        normal(lambda c: 2 + 0.4 * c.x1, 0.8),
        response,
        noisy(0.3),
        lambda c: 2 + 0.5 * c.x0,
    ),
    World(
        "rare purchases",
        WIDE,
        lambda c, a: expit(-2 + 0.5 * c.x0 - 0.4 * a),
        clicked,
        lambda c: 3 + np.tanh(c.x1),
    ),
]
ASIDE = [
    World("auction", even(0, 7), auction, noisy(0.5), lambda c: 3.5 + 0.5 * np.tanh(c.x0)),
    World(
        "waves",
        even(-2, 2),
        lambda c, a: np.sin(3 * a + c.x0 / 2) + c.x1 * c.x2,
        noisy(0.5),
        lambda c: 0.5,
    ),
    World(
        "distance from the best dose",
        normal(lambda c: c.x0 / 2, 1.0),
        lambda c, a: -np.abs(a - c.x0 + c.x1 / 2),
        noisy(0.5),
        lambda c: 0.8 * c.x0 - c.x1 / 2,
    ),
    World(
        "just under a round price",
        even(6, 14),
        lambda c, a: a * expit(3 + c.x0 - 0.3 * a - 0.6 * (a >= 10)),
        bought,
        lambda c: 9.8,
    ),
    World(
        "diminishing returns",
        even(0, 10),
        lambda c, a: np.sqrt(a) * np.exp(c.x0 / 3),
        noisy(1),
        lambda c: 1 + expit(c.x1),
    ),
    World(
        "list price, by customer",
        AROUND_LIST,
        sales,
        bought,
        lambda c: c.list_price * (1 + 0.15 * np.tanh(c.x0)),
    ),
]
