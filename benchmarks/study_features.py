"""Fitted Q evaluation on worlds whose state is measurements: error, ranking, coverage and speed.

python benchmarks/study_features.py [worlds] [sepsis] [d3rlpy] [scale] [--logs 8] [--before TREE]

TREE is the source of another version, whose default is run on the same logs.
"""

import argparse
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import polars as pl
import study_feature_worlds as worlds
from peers import ask, print_table

import offpolicy as op

D3RLPY_STEPS = 20_000


@cache
def every_world():
    return {world.name: world for world in (*worlds.used_in_design(), *worlds.kept_aside())}


@cache
def truths(name):
    world = every_world()[name]
    return np.array([world.value(target) for target in world.targets])


def compared(world, log):
    targets = {name: world.target(name) for name in world.targets}
    features = [name for name in log.columns if name.startswith("x_")]
    return op.compare(log, targets, features=features, gamma=world.gamma)


def values_of(comparison):
    """A target without a value counts as earning what was logged."""
    results = comparison.results.values()
    return [each.logged.value if each.value is None else each.value for each in results]


def one_log(job):
    """[what, target]: the default's value and interval, the model's interval, and its flag."""
    world = every_world()[job[0]]
    found = compared(world, world.log(job[1]))
    rows = [
        (
            *each.interval,
            *each.estimates["model"].interval,
            not each.model or any(each.model.reasons),
        )
        for each in found.results.values()
    ]
    return np.vstack([values_of(found), np.transpose(rows)])


def default_only(job):
    world = every_world()[job[0]]
    if world.continuous:
        return [np.nan] * len(world.targets)
    return values_of(compared(world, world.log(job[1])))


def in_processes(work, jobs, tree=None):
    """One core each. With a tree, they import that version of the package."""
    os.environ |= dict.fromkeys(["OFFPOLICY_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    path = sys.path[:]
    sys.path[:0] = [f"{tree}/src"] if tree else []
    try:
        with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as pool:
            return [*pool.map(work, jobs)]
    finally:
        sys.path[:] = path


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def measures(truth, found, before):
    """`found` is [log, what, target], and `before` [log, target]."""
    value, low, high, model_low, model_high, flagged = found.transpose(1, 0, 2)
    by_model = (model_low <= truth) & (truth <= model_high)
    return {
        "error": rms(value - truth),
        "before": rms(before - truth),
        "regret": np.mean(truth.max() - truth[value.argmax(axis=1)]) / np.ptp(truth),
        "covered": ((low <= truth) & (truth <= high)).ravel(),
        "by model": by_model[flagged == 0],
        "flagged": flagged.ravel(),
    }


def share(flags):
    return f"{np.mean(flags):.0%}" if len(flags) else ""


def figure(value, form):
    return format(value, form) if np.isfinite(value) else ""


def cells(name, of_worlds):
    def pooled(key):
        return np.concatenate([each[key] for each in of_worlds])

    gains = [each["before"] / each["error"] for each in of_worlds if np.isfinite(each["before"])]
    return [
        name,
        figure(of_worlds[0]["error"], ".3g") if len(of_worlds) == 1 else "",
        figure(np.exp(np.mean(np.log(gains))), ".2f") if gains else "",
        f"{np.mean([each['regret'] for each in of_worlds]):.1%}",
        *(share(pooled(key)) for key in ("covered", "by model", "flagged")),
    ]


def study_worlds(logs, tree):
    header = ["World", "Error", "Times lower", "Given up", "Covered", "By the model", "Flagged"]
    for group in (worlds.used_in_design(), worlds.kept_aside()):
        jobs = [(world.name, seed) for world in group for seed in range(logs)]
        found = iter(in_processes(one_log, jobs))
        before = iter(in_processes(default_only, jobs, tree) if tree else [np.nan] * len(jobs))
        results = {}
        for world in group:
            own, theirs = (np.array([next(each) for _ in range(logs)]) for each in (found, before))
            results[world.name] = measures(truths(world.name), own, theirs.reshape(logs, -1))
        rows = [cells(name, [each]) for name, each in results.items()]
        whole = [results[world.name] for world in group if world.whole]
        rows += [cells("**Whole features**", whole), cells("**All**", [*results.values()])]
        print_table(header, rows)


def ranks_sepsis(noise, seed):
    world = worlds.icu_sepsis(noise)
    return compared(world, world.log(seed)).ranking == list(world.targets)[::-1]


def study_sepsis(logs):
    rows = [
        (noise, f"{sum(in_processes(partial(ranks_sepsis, noise), range(logs)))} of {logs}")
        for noise in (0.05, 0.25, 1.0)
    ]
    print_table(["Noise, in each feature's spread", "Ranked right"], rows)


def beside_d3rlpy(world, target):
    """Both errors, and both times."""
    log, number = world.log(0), list(world.targets).index(target)
    op.evaluate(log.head(5000), world.target(target), features="x_*")  # Loads the kernels.
    start = time.perf_counter()
    ours = op.evaluate(log, world.target(target), features="x_*", gamma=world.gamma)
    seconds = time.perf_counter() - start

    features = log.select("^x_.*$").to_dummies(pl.selectors.string()).to_numpy().astype(float)
    features = np.nan_to_num((features - np.nanmean(features, 0)) / np.nanstd(features, 0))
    is_last = (log["episode"] != log["episode"].shift(-1)).fill_null(True).to_numpy()
    lengths = log.group_by("episode").len()["len"]
    if lengths.mode().max() == lengths.max() and world.gamma == 1:
        # Without the step, an undiscounted Q could not know where episodes stop.
        features = np.column_stack([features, log["step"] / lengths.max()])
        ended = is_last
    else:
        ended = log["terminated"].to_numpy()
    choices = log.select(f"^target{number}(_.*)?$").to_numpy()
    theirs, their_seconds = ask(
        "d3rlpy_fqe",
        observations=features.astype(np.float32),
        actions=log["action"].to_numpy(),
        rewards=log["reward"].to_numpy(),
        terminals=ended,
        timeouts=is_last & ~ended,
        target=choices[:, 0] if world.continuous else choices,
        gamma=world.gamma,
        steps=D3RLPY_STEPS,
    )
    truth = truths(world.name)[number]
    return ours.estimates["model"].value - truth, theirs - truth, seconds, their_seconds


def study_d3rlpy():
    """The third target of each whole world, on one log. Each library has the machine to itself."""
    rows = []
    for world in (each for each in every_world().values() if each.whole):
        ours, theirs, seconds, their_seconds = beside_d3rlpy(world, list(world.targets)[2])
        times = f"{seconds:.1f} s", f"{their_seconds:.0f} s", f"{their_seconds / seconds:.0f}"
        rows.append([world.name, f"{abs(ours):.2g}", f"{abs(theirs):.3g}", *times])
    header = ["World", "Our error", "d3rlpy's", "Our time", "d3rlpy's", "Times faster"]
    print_table(header, rows)


def timed_at_scale(rows, length, actions, target):
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=(20, rows // length, length)), rng.integers(actions, size=rows)
    for step in range(1, length):
        state[..., step] = 0.8 * state[..., step - 1] + 0.6 * state[..., step]
    log = {f"x_{number}": values.ravel() for number, values in enumerate(state)}
    log["reward"] = np.tanh(log["x_0"]) + action % 2 * log["x_1"] + rng.normal(size=rows)
    log |= {"episode": np.arange(rows) // length, "action": action}
    log["behavior_prob"] = np.full(rows, 1 / actions)
    start = time.perf_counter()
    op.evaluate(log, target, features="x_*")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"{rows:,}",
        length,
        f"{actions:,}",
        f"{time.perf_counter() - start:.1f} s",
        f"{peak:.1f} GB",
    )


def study_scale():
    """20 features, on every core. The memory includes the log's."""
    rows = []
    for job in (
        (1_000_000, 20, 4, "rule:x_1 > 0"),
        (1_000_000, 1, 4, "rule:x_1 > 0"),
        (100_000, 10, 20_000, "uniform:20000"),
        (100_000, 1, 20_000, "uniform:20000"),
    ):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append(pool.submit(timed_at_scale, *job).result())
    print_table(["Rows", "Steps", "Actions", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scale", "worlds", "sepsis", "d3rlpy"])
    parser.add_argument("--logs", type=int, default=8)
    parser.add_argument("--before", metavar="TREE")
    arguments = parser.parse_args()
    worlds.check_against_gymnasium()
    studies = {
        "scale": study_scale,
        "d3rlpy": study_d3rlpy,
        "worlds": partial(study_worlds, arguments.logs, arguments.before),
        "sepsis": partial(study_sepsis, 20),
    }
    for name, study in studies.items():  # In this order: the later ones limit the threads.
        if name in arguments.parts:
            study()
