"""Logs of ranked lists, and what reading them must give."""

import operator

import numpy as np
import polars as pl

from offpolicy.engines.opening import open_parts
from offpolicy.log.layout import ReadOptions


def candidates(requests: int = 300, seed: int = 0) -> pl.DataFrame:
    """A row for each of 4 to 7 candidates, of which up to 3 were shown."""
    rng, rows = np.random.default_rng(seed), []
    for request in range(requests):
        count, length = int(rng.integers(4, 8)), int(rng.integers(0, 4))
        for item, rank in zip(rng.choice(50, count, False), rng.permutation(count), strict=True):
            slot = (int(rank), float(rng.integers(3))) if rank < length else (None, None)
            rows.append((request, int(item), *slot, rng.random()))
    names = ["request_id", "action", "position", "reward", "score"]
    return pl.DataFrame(rows, names, orient="row", infer_schema_length=None)


def slots(requests: int = 300, seed: int = 0) -> pl.DataFrame:
    shown = candidates(requests, seed).drop_nulls("position")
    return shown.rename({"score": "slot_prob"}).with_columns(target_slot_prob=pl.lit(0.25))


def expected(frame: pl.DataFrame, *names: str) -> dict:
    """For each request, the action, reward and these cells of each slot."""
    found = {request: [] for request in frame["request_id"]}
    shown = frame.drop_nulls("position").sort("position")
    for request, *cells in shown.select("request_id", "action", "reward", *names).rows():
        found[request].append(tuple(cells))
    return found


def lists_of(log) -> dict:
    lists, actions = log.lists, log.actions
    columns = [actions.keys.gather(actions.codes[lists.shown]).to_list()]
    columns += [v.tolist() for n, v in lists.rewards.items() if n not in log.layout.outcomes]
    columns += [values.tolist() for values in lists.probabilities.values()]
    cells = list(zip(*columns, strict=True))
    bounds = zip(log.ids, lists.starts[:-1], lists.starts[1:], strict=True)
    return {request: cells[start:stop] for request, start, stop in bounds}


def read(source, engine: str = "memory", **options) -> dict:
    with open_parts(source, ReadOptions(engine=engine, **options)) as parts:
        return parts.reduce(lists_of, operator.or_)
