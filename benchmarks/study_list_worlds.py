"""Recommenders of known value: candidates with features, two policies, and kinds of user."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

FEATURES = 4
TRUTH_REQUESTS = 400_000


def looks(slots):
    return 1 / np.sqrt(np.arange(1, slots + 1))


def before(values):
    """For each slot, the product over those above it."""
    return np.cumprod(np.column_stack([np.ones(len(values)), values[:, :-1]]), axis=1)


def independent(appeal, x):
    return appeal * looks(appeal.shape[1])


def by_item_and_slot(appeal, x):
    """Independent, but not position-based: some items do best low on the page."""
    depth = np.arange(appeal.shape[1]) / appeal.shape[1]
    return independent(appeal, x) * expit(1 + 3 * depth * x[..., 1])


def cascade(appeal, x):
    return appeal * before(1 - appeal)


def weak_cascade(appeal, x):
    return independent(appeal, x) * before(1 - 0.2 * appeal)


def patient(appeal, x):
    """Good items keep a user reading."""
    return appeal * before(0.55 + 0.9 * np.minimum(appeal, 0.5))


def competing(appeal, x):
    odds = independent(appeal / (1 - appeal), x)
    return odds / (1 + odds.sum(axis=1, keepdims=True))


def alike(appeal, x):
    """An item loses by each one above it that is of its kind."""
    kind = x[..., 0] > 0
    twins = np.tril(kind[:, :, None] == kind[:, None, :], -1) & (appeal > 0)[:, None, :]
    return independent(appeal, x) * 0.7 ** twins.sum(axis=2)


def contrast(appeal, x):
    """An item gains beside poor neighbors, above and below."""
    beside = np.pad(appeal, [(0, 0), (1, 1)])
    return independent(appeal, x) * np.exp(0.3 - 0.8 * (beside[:, :-2] + beside[:, 2:]))


def summed(appeal, x):
    return independent(appeal, x).sum(axis=1, keepdims=True)


def any_click(appeal, x):
    return 1 - (1 - independent(appeal, x)).prod(axis=1, keepdims=True)


def best_item(appeal, x):
    return independent(appeal, x).max(axis=1, keepdims=True)


@dataclass(frozen=True)
class World:
    name: str
    users: object
    requests: int = 20_000
    candidates: int = 12
    slots: int = 4
    behavior: str = "softmax:old"
    target: str = "top:new"
    level: float = -1.9
    curved: bool = False
    hidden: float = 0.0
    """How much of an item's appeal no feature shows."""
    noise: float = 1.0
    """Times the usual noise in both scores."""
    ragged: bool = False
    slot_rows: bool = False
    aside: bool = False
    """Kept from the design of the method."""

    @property
    def has_outcome(self):
        return self.users in (summed, any_click, best_item)

    def requests_of(self, rng, count):
        """Features, appeal, both scores, and each list's length."""
        x = rng.normal(size=(count, self.candidates, FEATURES))
        x[..., -1] = x[:, :1, -1]  # The user's.
        logit = x @ [0.6, -0.4, 0.3, 0.3]
        if self.curved:
            logit = (
                0.8 * np.sin(1.5 * x[..., 0]) + 0.5 * x[..., 1] * x[..., 3] + 0.5 * (x[..., 2] > 0)
            )
        mood = rng.normal(size=(count, 1))
        x[..., 2] += self.hidden * mood  # Keen users are offered better candidates.
        logit += self.hidden * (rng.normal(size=logit.shape) + mood)
        old = 0.7 * logit / self.noise + 0.5 * rng.normal(size=logit.shape)
        new = logit + 0.4 * self.noise * rng.normal(size=logit.shape)
        lengths, sizes = np.full(count, self.slots), np.full(count, self.candidates)
        if self.ragged:
            lengths = rng.integers(1, self.slots + 1, count)
            sizes = rng.integers(self.slots, self.candidates + 1, count)
        absent = np.arange(self.candidates) >= sizes[:, None]
        old[absent] = new[absent] = -np.inf
        return x, expit(self.level + logit), old, new, lengths

    def means(self, x, appeal, lists, lengths):
        filled = np.arange(self.slots) < lengths[:, None]
        shown = np.take_along_axis(appeal, lists, 1) * filled
        return self.users(shown, np.take_along_axis(x, lists[..., None], 1))

    @cache  # noqa: B019
    def truth(self):
        rng = np.random.default_rng(0)
        x, appeal, _, new, lengths = self.requests_of(rng, TRUTH_REQUESTS * 12 // self.candidates)
        return (
            self.means(x, appeal, drawn(self.target, new, self.slots, rng), lengths).sum(1).mean()
        )

    def log(self, seed):
        """A row for each candidate."""
        rng = np.random.default_rng([seed, *self.name.encode()])
        x, appeal, old, new, lengths = self.requests_of(rng, self.requests)
        lists = drawn(self.behavior, old, self.slots, rng)
        means = self.means(x, appeal, lists, lengths)
        if self.users in (cascade, competing):  # One click at most.
            rewards = np.diff(rng.random((len(means), 1)) < means.cumsum(axis=1), prepend=0) * 1.0
        elif self.users is summed:
            rewards = rng.poisson(means) * 1.0
        else:
            rewards = (rng.random(means.shape) < means) * 1.0
        filled = np.arange(self.slots) < lengths[:, None]
        position, reward = np.full((2, *old.shape), np.nan)
        np.put_along_axis(position, lists, np.where(filled, np.arange(self.slots), np.nan), 1)
        np.put_along_axis(reward, lists, np.where(filled, rewards, np.nan), 1)
        columns = {
            "request": np.repeat(np.arange(self.requests), self.candidates),
            "position": position.ravel(),
            "outcome" if self.has_outcome else "reward": reward.ravel(),
            "old": old.ravel(),
            "new": new.ravel(),
            **{f"x{each}": x[..., each].ravel() for each in range(FEATURES)},
        }
        frame = pl.DataFrame(columns, nan_to_null=True).filter(pl.col("old").is_finite())
        return frame.with_columns(pl.col("position").cast(pl.Int8))


def drawn(policy, scores, slots, rng):
    """[request, slot]."""
    kind, _, argument = policy.partition(":")
    if kind == "softmax":
        temperature = float(argument.partition(",")[2] or 1)
        return np.argsort(-scores / temperature - rng.gumbel(size=scores.shape))[:, :slots]
    share = float(argument.partition(",")[0]) if kind == "epsilon" else 0.0
    left, lists = scores.copy(), np.empty((len(scores), slots), int)
    for slot in range(slots):
        at_random = np.where(left > -np.inf, rng.random(left.shape), -1)
        lists[:, slot] = np.where(rng.random((len(left), 1)) < share, at_random, left).argmax(
            axis=1
        )
        left[np.arange(len(left)), lists[:, slot]] = -np.inf
    return lists


_INDEPENDENT = World("independent slots", independent)
_CASCADE = World("a cascade", cascade)
_COMPETING = World("one click among all", competing)
WORLDS = [
    _INDEPENDENT,
    _CASCADE,
    _COMPETING,
    World("a weak cascade", weak_cascade),
    World("an outcome that adds up", summed),
    World("an outcome: any click", any_click),
    replace(_INDEPENDENT, name="independent, curved and hidden", curved=True, hidden=0.5),
    replace(_CASCADE, name="cascade, curved and hidden", curved=True, hidden=0.5),
    replace(_CASCADE, name="cascade, 6 of 6 reordered", candidates=6, slots=6, level=-1.5),
    replace(_COMPETING, name="one click, ε-greedy log", behavior="epsilon:0.5,old"),
    replace(_COMPETING, name="one click, soft target", target="softmax:new,0.3", slots=5),
    replace(_CASCADE, name="cascade, 3,000 requests", requests=3000),
    replace(_INDEPENDENT, name="independent, slot rows", slot_rows=True),
    replace(_CASCADE, name="cascade, slot rows", slot_rows=True),
    World("items of a kind take from one another", alike),
    World("independent, by item and slot", by_item_and_slot, ragged=True),
    replace(_CASCADE, name="cascade, sharp logging", behavior="softmax:old,0.4", hidden=0.3),
]
_ASIDE = [
    World("good items keep users reading", patient),
    World("items gain by contrast", contrast, curved=True),
    World("an outcome: the best item", best_item, candidates=8, slots=3, level=-1.0),
    replace(_COMPETING, name="one click, up to 6 of 30", candidates=30, slots=6, ragged=True),
    replace(_COMPETING, name="one click, scores that know little", noise=3.0, curved=True),
    replace(
        _INDEPENDENT, name="independent, 3 of 15, poor scores", candidates=15, slots=3, noise=3.0
    ),
    replace(_CASCADE, name="cascade, uniform log", behavior="epsilon:1,old", slots=5, hidden=0.3),
    replace(_INDEPENDENT, name="independent, rare clicks", level=-5.5),
    replace(_CASCADE, name="cascade, near target", target="softmax:new,0.9", slots=3),
]
WORLDS += [replace(each, aside=True) for each in _ASIDE]
