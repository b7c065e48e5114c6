"""Deterministic prices, bids and doses: the default against obp's best kernel estimator.

python benchmarks/study_prices.py [--logs 30] [--part errors|agreement|support|doses|speed]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import peer_kernels
import polars as pl
from peers import ask, best_time, print_table
from scipy.stats import gmean, norm
from study_price_worlds import AROUND_LIST, ASIDE, FEATURES, TUNED, World, bought, sales

import offpolicy as op

SIZES = (2000, 20_000)
# Times the root mean square gap between the logged action and the target's.
BANDWIDTHS = np.geomspace(0.01, 4, 24)
TREES = {"num_leaves": 15, "max_bin": 63, "num_threads": 1, "verbosity": -1}

# This spares the fit for the estimate called `model`, which is most of the time with features.
without_model = mock.patch("offpolicy.evaluation.feature_pass.FeaturePass.fit", lambda *_: {})


def evaluate(log, features=None, **options):
    return op.evaluate(log, "choice:new", density=True, features=features, **options)


def modelled(log, features):
    """For obp's DR: boosted trees on the action and the features, or the target, in two folds."""
    context = log.select(features or "new").to_numpy()
    action, target, reward = (log[name].to_numpy() for name in ("action", "new", "reward"))
    q, odd = np.empty(len(log)), np.arange(len(log)) % 2 == 1
    for held in (odd, ~odd):
        rows = lightgbm.Dataset(np.column_stack([context, action])[~held], reward[~held])
        trees = lightgbm.train(TREES, rows, 60)
        q[held] = trees.predict(np.column_stack([context, target])[held], num_threads=1)
    return q


def by_obp(log, q, bandwidths):
    names = {"reward": "reward", "action": "action", "density": "behavior_prob", "target": "new"}
    given = {name: log[column].to_list() for name, column in names.items()}
    found, _ = ask("peer_kernels.estimates", **given, q=q.tolist(), bandwidths=bandwidths.tolist())
    return np.array(found)


def best_of_obp(world, logs, features):
    """The name and error of the estimator and bandwidth that did best over these very logs."""
    gap = np.sqrt(np.square((logs[0]["action"] - logs[0]["new"]).to_numpy()).mean())
    found = np.array([by_obp(log, modelled(log, features), gap * BANDWIDTHS) for log in logs])
    errors = np.nanmin(np.sqrt(np.square(found - world.value).mean(axis=0)), axis=1)
    return peer_kernels.NAMES[errors.argmin()], errors.min()


def judged(results, truth):
    """The error; the shares covered, reliable, and reliable but missed; the width in errors."""
    values = np.array([each.logged.value if each.value is None else each.value for each in results])
    low, high = np.array([each.interval for each in results]).T
    covered = (low <= truth) & (truth <= high)
    reliable = np.array([each.verdict == "reliable" for each in results])
    error = np.sqrt(np.square(values - truth).mean())
    width = np.median(high - low) / (3.92 * error)
    return error, covered.mean(), reliable.mean(), (reliable & ~covered).mean(), width


@without_model
def errors(count):
    header = ["World", "2,000 rows", "with features", "20,000", "with features", "obp's best"]
    header += ["Covered", "Reliable", "and missed", "Width"]
    for worlds in (TUNED, ASIDE):
        rows, every = [], []
        for world in worlds:
            cells, names = [], set()
            for size in SIZES:
                drawn = [world.log(size, seed) for seed in range(count)]
                for features, logs in ((None, drawn), (FEATURES, drawn[: count // 2])):
                    error, *rest = judged([evaluate(log, features) for log in logs], world.value)
                    name, theirs = best_of_obp(world, logs, features)
                    cells.append([error / theirs, *rest])
                    names.add(name)
            every.append(cells)
            print(world.name, np.round(cells, 2).tolist(), file=sys.stderr)
            rows.append(summary(world.name, np.array([cells]), ", ".join(sorted(names))))
        print_table(header, [*rows, summary("**All**", np.array(every), "")])


def summary(name, cells, best):
    """From [world, setting, figure]."""
    ratios = [f"{each:.2f}" for each in gmean(cells[:, :, 0])]
    shares = [f"{each:.0%}" for each in cells[:, :, 1:4].mean(axis=(0, 1))]
    return [name, *ratios, best, *shares, f"{gmean(cells[:, :, 4], axis=None):.2f}"]


def agreement(count):
    largest = np.zeros(3)
    for world in (*TUNED, *ASIDE):
        log = world.log(SIZES[0], 0)
        q = modelled(log, FEATURES)
        for bandwidth in (0.05, 0.5, 2.0):
            result = evaluate(log, estimators="ipw,snipw,dr", bandwidth=bandwidth, q=q)
            ours = [each.value for each in result.estimates.values()]
            theirs = by_obp(log, q, np.array([bandwidth]))[:, 0]
            largest = np.maximum(largest, np.abs(ours - theirs))
    print_table(peer_kernels.NAMES, [[f"{each:.0e}" for each in largest]])


@without_model
def support(count):
    """Prices are logged within 20% of the list price, so each row has its own range."""
    targets = {
        "20% up, at the edge": (0.0, lambda c: 1.2 * c.list_price),
        "Clipped to both edges": (0.0, lambda c: (1 + c.x0 / 4).clip(0.8, 1.2) * c.list_price),
        "30% up for some": (0.159, lambda c: np.where(c.x0 > 1, 1.3, 1.0) * c.list_price),
        "20 for all": (1 - np.log(1.5) / 2, lambda c: 20.0),
        "21% up": (1.0, lambda c: 1.21 * c.list_price),
    }
    rows = []
    for name, (outside, target) in targets.items():
        world = World(name, AROUND_LIST, sales, bought, target)
        for size in SIZES:
            row = [name, f"{size:,}", f"{outside:.0%}"]
            for features, logs in ((None, count), (FEATURES, count // 2)):
                results = [evaluate(world.log(size, seed), features) for seed in range(logs)]
                found = np.array([each.diagnostics.unsupported for each in results])
                row += [f"{(found > 0.005).mean():.0%}", f"{np.median(found):.0%}"]
                row.append(f"{judged(results, world.value)[1]:.0%}")
            rows.append(row)
    columns = ["Said", "Share", "Covered"]
    print_table(["Target", "Rows", "Outside", *columns, "With features: said", *columns[1:]], rows)


def dosed(episodes, steps, parts, seed, *, follows=False):
    """A level drifts and each dose pulls it back. The reward peaks where the dose suits it."""
    rng = np.random.default_rng(seed)
    level, days = rng.normal(size=episodes), []
    for step in range(steps):
        new = np.repeat(0.6 * level[:, None], parts, axis=1)
        dose = new if follows else rng.normal(new / 2, 0.7)
        reward = np.exp(-np.square(dose - 0.7 * level[:, None]).sum(axis=1)) - level**2 / 10
        day = {"episode": np.arange(episodes), "step": np.full(episodes, step), "level": level}
        day |= {"action": dose, "new": new, "reward": reward + rng.normal(0, 0.3, episodes)}
        days.append(pl.DataFrame(day | {"behavior_logp": norm.logpdf(dose, new / 2, 0.7).sum(1)}))
        level = level - dose.mean(axis=1) + rng.normal(0, 0.5, episodes)
    return pl.concat(days)


def doses(count):
    rows = []
    for steps, parts in ((1, 2), (1, 4), (2, 1), (4, 1), (12, 1)):
        truth = dosed(400_000, steps, parts, 0, follows=True)["reward"].mean() * steps
        for features, seeds in ((None, count), ("level", count // 2)):
            logs = (dosed(5000, steps, parts, 1 + seed) for seed in range(seeds))
            results = [evaluate(log, features) for log in logs]
            error, covered, reliable, _, _ = judged(results, truth)
            width = np.median([np.ptp(each.interval) for each in results])
            shown = [f"{each:.2g}" for each in (truth, error, width)]
            rows.append([steps, parts, features or "", *shown, f"{covered:.0%}", f"{reliable:.0%}"])
    header = ["Steps", "Parts", "Features", "Value", "Error", "Width", "Covered", "Reliable"]
    print_table(header, rows)


def speed(count):
    rows, world = [], TUNED[0]
    with tempfile.TemporaryDirectory() as folder:
        for size in (2000, 100_000, 1_000_000):
            log, path = world.log(size, 0), Path(folder) / "log.parquet"
            log.write_parquet(path)
            row = [f"{size:,}"]
            for features in (None, ",".join(FEATURES)):
                command = [sys.executable, "-m", "offpolicy", "evaluate", path, "--density"]
                command += ["--target", "choice:new", *(["--features", features] * bool(features))]
                seconds = best_time(lambda log=log, named=features: evaluate(log, named), 2)
                start = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                row += [f"{seconds:.2g} s", f"{time.perf_counter() - start:.2g} s"]
            rows.append(row)
    print_table(["Rows", "Python", "Command", "Python, with features", "Command"], rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (errors, agreement, support, doses, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=30, help="With features, half as many.")
    parser.add_argument("--part", choices=parts, action="append")
    asked = parser.parse_args()
    for part in asked.part or parts:
        parts[part](asked.logs)
