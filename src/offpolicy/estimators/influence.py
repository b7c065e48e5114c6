"""The episodes that move the weighted estimate most."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.estimators.sums import EpisodeSums
from offpolicy.kernels.scaled import LOG_LEVEL
from offpolicy.log.log import Block, Log
from offpolicy.support.arrays import Floats, Ints

_NAMED = 3
_KEPT = 8


@dataclass(frozen=True)
class Influential:
    """An episode with much influence. `without` is `wis` without it and those listed before it."""

    episode: int | str | None
    file: str
    line: int
    place: str
    weight_share: float
    episode_return: float
    without: float | None


class _Suspect(NamedTuple):
    log_weight: float
    total: float
    episode: int | str | None
    origin: tuple[str, int, str]


@dataclass(frozen=True)
class Suspects:
    """Candidates, picked before the whole log's estimate is known and ranked once it is."""

    kept: tuple[_Suspect, ...]
    mean: float

    @staticmethod
    def of(
        log: Log, block: Block, weights: Floats, returns: Floats, sums: EpisodeSums
    ) -> "Suspects":
        mean = float(sums.weighted.sum() / (sums.weight.sum() or 1.0))
        pull = returns - mean
        pull *= weights
        kept = []
        for index in dict.fromkeys([int(weights.argmax()), *_top(np.abs(pull, out=pull)).tolist()]):
            if weights[index] > 0:
                episode = block.episodes.start + index
                suspect = _Suspect(
                    math.log(weights[index]) + LOG_LEVEL * sums.level,
                    float(returns[index]),
                    None if log.ids is None else log.ids[episode],
                    log.rows.origin(int(log.starts[episode])),
                )
                kept.append(suspect)
        return Suspects(tuple(kept), mean)

    def __add__(self, other: "Suspects") -> "Suspects":
        both, mean = self.kept + other.kept, self.mean if self.kept else other.mean
        by_weight = sorted(both, key=lambda each: -each.log_weight)
        by_pull = sorted(both, key=lambda e: -e.log_weight - math.log(abs(e.total - mean) + 1e-300))
        return Suspects(tuple(dict.fromkeys(by_weight[:_NAMED] + by_pull[:_KEPT])), mean)

    def ranked(self, sums: EpisodeSums) -> list[Influential]:
        if not (weight := float(sums.weight.sum())):
            return []
        mean, log_total = (
            float(sums.weighted.sum()) / weight,
            math.log(weight) + LOG_LEVEL * sums.level,
        )
        shares = {each: min(math.exp(each.log_weight - log_total), 1.0) for each in self.kept}

        def shift(each: _Suspect) -> tuple[float, float]:
            share = shares[each]
            return (
                math.inf if share > 0.5 else share * abs(each.total - mean) / (1 - share)
            ), share

        found, left, earned = [], 1.0, mean
        for each in sorted(shares, key=shift, reverse=True)[:_NAMED]:
            left, earned = left - shares[each], earned - shares[each] * each.total
            file, line, unit = each.origin
            place = f"{file}, {unit} {line}"
            without = earned / left if left > 1e-9 else None
            found.append(
                Influential(each.episode, file, line, place, shares[each], each.total, without)
            )
        return found


def _top(values: Floats) -> Ints:
    """Where the few largest values are. Uses `values` up."""
    found = np.empty(min(_NAMED, len(values)), np.int64)
    for rank in range(len(found)):
        found[rank] = values.argmax()
        values[found[rank]] = -1.0
    return found
