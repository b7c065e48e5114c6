"""Lists by brute force: every ordered list of a request, with its probability."""

from itertools import permutations

import numpy as np
import polars as pl


def draw_chances(form, scores, left):
    """Of each candidate in `left`, by a policy such as "softmax:0.5" or "epsilon:0.1"."""
    kind, _, number = form.partition(":")
    own = scores[left]
    known = ~np.isnan(own)
    best = np.nanmax(own)
    if kind == "softmax":
        weights = np.where(known, np.exp((own - best) / float(number or 1)), 0.0)
        return weights / weights.sum()
    share = float(number or 0)
    return share * known / known.sum() + (1 - share) * (own == best) / (own == best).sum()


def draws(form, scores, shown):
    left, found = [*range(len(scores))], []
    for item in shown:
        found.append(draw_chances(form, scores, left)[left.index(item)])
        left.remove(item)
    return np.array(found)


def all_lists(form, scores, slots):
    """[list, slot], and each list's probability."""
    lists = np.array([*permutations(range(len(scores)), slots)])
    return lists, np.array([draws(form, scores, each).prod() for each in lists])


def indicators(lists, candidates):
    """[list, slot, item]."""
    return np.eye(candidates)[lists]


def places(form, scores, slots):
    """[slot, item]."""
    lists, chances = all_lists(form, scores, slots)
    return np.tensordot(chances, indicators(lists, len(scores)), 1)


def pseudo_inverse(target, new, behavior, old, shown):
    lists, chances = all_lists(behavior, old, len(shown))
    every = indicators(lists, len(old)).reshape(len(lists), -1)
    inverse = np.linalg.pinv(every.T @ (chances[:, None] * every), rcond=1e-13, hermitian=True)
    wanted = places(target, new, len(shown)).ravel()
    return wanted @ inverse @ indicators(shown, len(old)).ravel()


def typed(form, column):
    """As `offpolicy` takes it."""
    kind, _, number = form.partition(":")
    if kind == "epsilon":
        return f"epsilon:{number},{column}"
    return f"{kind}:{column}" + (f",{number}" if number else "")


def small_log(behavior, seed, requests=30, most_candidates=6, most_slots=4, ties=False):
    """Requests of varied size. Returns the frame, and each one's scores, list and rewards."""
    rng, rows, kept = np.random.default_rng(seed), [], []
    for request in range(requests):
        size = rng.integers(2, most_candidates + 1)
        old, new = rng.normal(size=(2, size))
        new += old
        if ties:
            old, new = old.round(), new.round()
        left, shown = [*range(size)], []
        for _ in range(rng.integers(1, min(size, most_slots) + 1)):
            shown.append(left.pop(rng.choice(len(left), p=draw_chances(behavior, old, left))))
        rewards = rng.integers(0, 3, len(shown)).astype(float)
        kept.append((old, new, shown, rewards))
        for item in range(size):
            slot = shown.index(item) if item in shown else None
            reward = None if slot is None else rewards[slot]
            rows.append((request, item, slot, reward, old[item], new[item]))
    names = ["request", "action", "position", "reward", "old", "new"]
    return pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None), kept
