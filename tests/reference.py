"""The estimators as the textbooks write them: plain, slow, and exact when given fractions.

An episode is a list of (ratio, reward) steps.
"""

from collections import defaultdict
from itertools import accumulate, groupby
from math import prod
from operator import mul


def episodes_of(frame, policy):
    """(state, action, ratio, reward) steps, episode by episode, from a log that is in order."""
    rows = frame.select("episode", "state", "action", "reward", "behavior_prob").iter_rows()
    return [
        [(s, a, policy[s][a] / b, r) for _, s, a, r, b in steps]
        for _, steps in groupby(rows, key=lambda row: row[0])
    ]


def discounted(rewards, gamma):
    return sum(gamma**t * reward for t, reward in enumerate(rewards))


def estimates(episodes, gamma):
    n, longest = len(episodes), max(map(len, episodes))
    weights = [list(accumulate((step[-2] for step in episode), mul)) for episode in episodes]
    rewards = [[step[-1] for step in episode] for episode in episodes]
    both = list(zip(weights, rewards, strict=True))
    earned = sum(w[-1] * discounted(r, gamma) for w, r in both)
    total = sum(w[-1] for w in weights)

    pdis = wpdis = 0
    for t in range(longest):
        now = sum(w[t] * r[t] for w, r in both if t < len(r))
        held = sum(w[min(t, len(w) - 1)] for w in weights)
        pdis += gamma**t * now / n
        wpdis += gamma**t * now / held if held else 0

    flat = horizons = 0
    for w, r in both:
        for t in range(len(r)):
            chance = gamma**t * (1 if t == len(r) - 1 else 1 - gamma)
            flat += chance * w[t] * sum(r[: t + 1])
            horizons += chance * w[t]
    return {
        "ois": earned / n,
        "wis": earned / total if total else None,
        "pdis": pdis,
        "wpdis": wpdis if any(w[0] for w in weights) else None,
        "discounted_ois": flat / n,
        "discounted_wis": flat / horizons if horizons else None,
    }


def table(episodes, gamma, *, by_action=False, weighted=True, first_only=True):
    """Key to (value, visits, effective sample size), for episodes that are all complete."""
    samples = defaultdict(list)
    for episode in episodes:
        seen = set()
        for t, (state, action, _, _) in enumerate(episode):
            key = (state, action) if by_action else (state,)
            if not (first_only and key in seen):
                weight = prod(step[2] for step in episode[t + by_action :])
                samples[key].append((weight, discounted([s[3] for s in episode[t:]], gamma)))
            seen.add(key)
    found = {}
    for key, own in samples.items():
        total, squares = sum(w for w, _ in own), sum(w * w for w, _ in own)
        value = sum(w * g for w, g in own) / (total if weighted else len(own)) if total else None
        found[key] = value, len(own), total**2 / squares if total else 0
    return found
