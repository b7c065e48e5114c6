"""Error, coverage and verdicts on lists, beside obp's three estimators at their best in hindsight.

python benchmarks/study_lists.py [LOGS] [PART OF A WORLD'S NAME]

obp's estimators equal our `whole_list`, `cascade` and `per_slot` (benchmarks/lists.py checks that),
so the study takes them from there.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import polars as pl
from peers import print_table
from study_list_worlds import WORLDS

import offpolicy as op
from offpolicy.engines.parts import InMemory
from offpolicy.policies.lists.forms import DRAW, SLOT, parse
from offpolicy.policies.lists.requests import Requests
from offpolicy.support.threads import thread_count

OF_OBP = ["whole_list", "cascade", "per_slot"]


def slot_rows(frame, world):
    """The shown rows alone, with each policy's probabilities in place of its scores."""
    log = op.read_log(frame)
    requests, columns = Requests(log, log.block()), {}
    for prefix, form in (("", world.behavior), ("target_", world.target)):
        ranker = parse(form, "target", InMemory(log))[0].score(log)(requests)
        columns[prefix + DRAW] = ranker.draws[requests.filled]
        columns[prefix + SLOT] = np.einsum("rkk->rk", ranker.places())[requests.filled].clip(0, 1)
    return frame[log.lists.shown].with_columns(**columns)


def one_log(world, seed):
    frame, policies = world.log(seed), (world.target, world.behavior)
    features = "x*"
    if world.slot_rows:
        frame, policies, features = slot_rows(frame, world), (), "x*,old,new"
    results = [op.evaluate(frame, *policies, features=each) for each in (None, features)]
    peer = results[0]
    if world.has_outcome:  # obp takes a reward for each slot, so each gets an even share.
        frame = frame.with_columns(reward=pl.col("outcome") / pl.count("position").over("request"))
        peer = op.evaluate(frame, *policies, estimators=OF_OBP, columns={"outcome": None})
    ours = [(each.value, *each.interval, each.verdict == "reliable") for each in results]
    return np.array(ours, float), [peer.estimates[name].value or 0.0 for name in OF_OBP]


def row(world, pool, logs):
    ours, peer = map(np.array, zip(*pool.map(partial(one_log, world), range(logs)), strict=True))
    truth = world.truth()
    best = np.sqrt(np.square(peer - truth).mean(axis=0)).min()
    cells = [world.name + " (aside)" * world.aside, f"{truth:.3f}", f"{best:.4f}"]
    for value, low, high, reliable in ours.transpose(1, 2, 0):
        covers = (low <= truth) & (truth <= high)
        error = np.sqrt(np.square(value - truth).mean())
        cells += [f"{best / error:.1f}", f"{np.median(high - low) / 2:.3f}", f"{covers.mean():.0%}"]
        cells.append(f"{reliable.mean():.0%}, {(reliable * ~covers).mean():.0%}")
    return cells


def main(logs=100, *names):
    each = ["times lower", "half width", "covers", "reliable, and missed"]
    header = ["World", "Value", "obp's best error", *each, "With features: " + each[0], *each[1:]]
    worlds = [
        w for w in WORLDS if not names or any(n in w.name + " aside" * w.aside for n in names)
    ]
    with ProcessPoolExecutor(thread_count(), get_context("spawn")) as pool:
        print_table(header, (row(world, pool, int(logs)) for world in worlds))


if __name__ == "__main__":
    main(*sys.argv[1:])
