"""Worlds of 5,000 items whose values are known, for study_items.py.

Contexts come from a pool, so a value is an exact sum, and a policy is a table [context, item].
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import expit, ndtri, softmax

ITEMS, CONTEXTS, TRAITS = 5000, 1500, 5
FEATURES = [f"x_{each}" for each in range(TRAITS)]


@dataclass(frozen=True)
class World:
    describes: str = "groups"
    """By `groups`, by `numbers`, or by `noisy` groups, which are wrong in a fifth of rows."""
    effect: float = 0.0
    """The spread of items' own effects, on the scale where what they share spreads by about 1."""
    personal: bool = False
    """Those effects differ from one context to the next."""
    target: str = "greedy"
    """`greedy` explores 5% of the time, `best` never, and `soft` is a softmax."""
    logging: str = "personal"
    """Or `popular`, which ignores the context, or `uniform`."""
    reward: str = "click"
    """A `click` in about a third of rows, a `rare` one, or an `amount`."""
    groups: int = 50
    rows: int = 10_000
    seed: int = 0

    @cached_property
    def parts(self):
        rng = np.random.default_rng([self.seed, 15])
        x = rng.normal(size=(CONTEXTS, TRAITS))
        group, numbers = rng.integers(self.groups, size=ITEMS), rng.normal(size=(ITEMS, 4))
        traits = numbers if self.describes == "numbers" else rng.normal(size=(self.groups, 4))
        mixing = rng.normal(size=(TRAITS, 4)) / TRAITS**0.5
        # Part of it is not linear, in the context or in the traits.
        taste = 0.3 * x @ mixing + 0.25 * np.sin(2 * x[:, :4]) + 0.25
        shared = taste @ traits.T + 0.3 * np.cos(2 * traits[:, 0]) + 0.3 * np.abs(x[:, :1]) - 0.3
        own = rng.normal(size=(1, ITEMS))
        if self.personal:
            own = np.tanh(x[:, :3]) @ rng.normal(size=(3, ITEMS))
        noise = x @ rng.normal(size=(TRAITS, ITEMS)) / TRAITS**0.5
        return x, group, numbers, shared, self.effect * own, noise, rng.normal(size=(2, ITEMS))

    def mean(self, score):
        return {"click": expit(score - 1), "rare": expit(score - 4), "amount": score}[self.reward]

    @cached_property
    def tables(self):
        """[context, item]: the mean reward, the behavior and the target."""
        _, group, _, shared, own, noise, (popularity, quirk) = self.parts
        score = (shared if self.describes == "numbers" else shared[:, group]) + own
        means = self.mean(score)
        if self.describes == "noisy":
            stray = sum(self.mean(each[:, None] + own) for each in shared.T) / self.groups
            means = 0.8 * means + 0.2 * stray
        logits = {
            "personal": 0.3 * score + 0.5 * popularity + 0.5 * noise,
            "popular": popularity + 0 * score,
            "uniform": 0 * score,
        }[self.logging]
        # The target knows the rewards imperfectly, items' own effects among them.
        guess = score + 0.2 * quirk + 0.2 * np.roll(noise, 1, axis=1)
        best = np.arange(ITEMS) == guess.argmax(axis=1)[:, None]
        target = {
            "greedy": lambda: 0.95 * best + 0.05 / ITEMS,
            "best": lambda: 1.0 * best,
            "soft": lambda: softmax(2.5 * guess, axis=1),
        }[self.target]()
        return means, softmax(logits, axis=1), target

    @cached_property
    def value(self):
        means, _, target = self.tables
        return float((means * target).sum() / CONTEXTS)

    @cached_property
    def _cumulative(self):
        return (self.tables[1].cumsum(axis=1) + np.arange(CONTEXTS)[:, None]).ravel()

    def log(self, seed):
        """`user` is the context's number, by which the policies' tables are indexed."""
        rng = np.random.default_rng([self.seed, seed])
        x, group, numbers, shared, own, *_ = self.parts
        means, behavior, target = self.tables
        user = rng.integers(CONTEXTS, size=self.rows)
        drawn = np.searchsorted(self._cumulative, user + rng.random(self.rows))
        item = np.clip(drawn - user * ITEMS, 0, ITEMS - 1)
        shown, mean = group[item], means[user, item]
        if self.describes == "noisy":
            strays = rng.random(self.rows) < 0.2
            shown = np.where(strays, rng.integers(self.groups, size=self.rows), shown)
            mean = self.mean(shared[user, shown] + np.broadcast_to(own, means.shape)[user, item])
        amounts = self.reward == "amount"
        reward = rng.normal(mean) if amounts else 1.0 * (rng.random(self.rows) < mean)
        described = {"group": shown}
        if self.describes == "numbers":
            described = {f"e_{each}": numbers[item, each] for each in range(4)}
        return pl.DataFrame(
            {
                "row_of_table": user,
                **dict(zip(FEATURES, x[user].T, strict=True)),
                "action": item,
                **described,
                "reward": reward,
                "behavior_prob": behavior[user, item],
                "target_prob": target[user, item],
                "best": target.argmax(axis=1)[user],
            }
        )

    @property
    def roles(self):
        return {"item_features": "e_*"} if self.describes == "numbers" else {"item_group": "group"}

    def catalog(self):
        """None where an item has no one group."""
        _, group, numbers, *_ = self.parts
        if self.describes == "noisy":
            return None
        columns = {f"e_{each}": numbers[:, each] for each in range(4)}
        return pl.DataFrame({"action": np.arange(ITEMS), "group": group, **columns})

    def for_obp(self, log):
        """The labels [row, column] and their chances [item, label, column]. obp takes no numbers,
        so each is cut into four equally likely labels."""
        _, group, numbers, *_ = self.parts
        if self.describes == "numbers":
            labels = np.searchsorted(ndtri([0.25, 0.5, 0.75]), numbers)
            return labels[log["action"]], np.eye(4)[labels].swapaxes(1, 2)
        stray = 0.2 * (self.describes == "noisy")
        chances = (1 - stray) * np.eye(self.groups)[group] + stray / self.groups
        return log["group"].to_numpy()[:, None], chances[:, :, None]


WORLDS = {
    "groups, no own effect": World(),
    "groups, no own effect, soft target": World(target="soft", seed=1),
    "groups, weak": World(effect=0.15, target="best", seed=2),
    "groups, weak, soft target": World(effect=0.15, target="soft", logging="popular", seed=3),
    "groups, strong": World(effect=0.8, target="best", logging="uniform", seed=4),
    "groups, strong, soft target": World(effect=0.8, target="soft", seed=5),
    "groups, strong and personal": World(effect=0.6, personal=True, target="soft", seed=6),
    "groups, rare clicks": World(reward="rare", logging="uniform", seed=7),
    "noisy groups": World("noisy", groups=20, seed=8),
    "numbers, no own effect": World("numbers", reward="amount", seed=9),
    "numbers, weak": World("numbers", effect=0.15, target="soft", seed=10),
    "numbers, strong": World("numbers", effect=0.8, target="soft", reward="amount", seed=11),
}

# These were first run once the method and its constants were settled.
ASIDE = {
    "10 groups, amounts": World(
        groups=10, reward="amount", logging="popular", target="best", seed=20
    ),
    "300 groups": World(groups=300, target="best", logging="uniform", seed=21),
    "groups, middling, 3,000 rows": World(effect=0.35, target="soft", rows=3000, seed=22),
    "groups, weak and personal": World(effect=0.2, personal=True, reward="amount", seed=23),
    "noisy groups, strong": World("noisy", effect=0.8, target="soft", logging="popular", seed=24),
    "numbers, rare clicks": World(
        "numbers", reward="rare", target="soft", logging="popular", seed=25
    ),
}
