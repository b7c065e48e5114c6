"""Logs of 5,000 items: error beside obp's marginalized estimator, coverage, and the test of bias.

python benchmarks/study_items.py [worlds] [aside] [obp] [speed] [--logs N] [--only TEXT]
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import peer_items
import peers
from study_item_worlds import ASIDE, FEATURES, ITEMS, WORLDS

import offpolicy as op

# What offpolicy is told. obp always has both policies in full, and every item's group.
TOLD = {
    "all": "both policies in full, the features and a catalog",
    "policies": "both policies in full",
    "target": "the target in full, the logged item's probability and the features",
    "columns": "both policies' probabilities of the logged item, and the features",
}


def evaluated(world, log, ways):
    _, behavior, target = world.tables
    user, is_certain = log["row_of_table"].to_numpy(), world.target == "best"
    policy = "choice:best" if is_certain else by_row(target, user, "target")
    in_full = by_row(behavior, user, "behavior") if {"all", "policies"} & {*ways} else None
    listed = log.drop("row_of_table", "target_prob", *[] if is_certain else ["best"])
    for told in ways:
        options = {
            "columns": world.roles,
            "features": FEATURES if told in ("all", "target", "columns") else None,
            "items": world.catalog() if told == "all" else None,
            "behavior": in_full if told in ("all", "policies") else None,
        }
        given = (log.drop("row_of_table", "best"),) if told == "columns" else (listed, policy)
        if told == "all" and world.describes == "noisy":  # Only obp's form holds labels' chances.
            given = (as_feedback(world, log), policy)
            options |= {"columns": {"item_group": "action_embed_0"}, "features": "context_*"}
        yield light(op.evaluate(*given, **options))


def as_feedback(world, log):
    labels, chances = world.for_obp(log)
    columns = {name: log[name].to_numpy() for name in ("action", "reward")}
    described = {"context": log[FEATURES].to_numpy(), "action_embed": labels, "p_e_a": chances}
    return {"n_actions": ITEMS, **columns, **described}


def by_row(table, user, name):
    return op.by_row(table.take(user, axis=0, out=space(name, len(user)), mode="clip"))


@lru_cache(maxsize=2)
def space(name, rows):
    """Fresh memory of this size takes longer to get than an evaluation does."""
    return np.empty((rows, ITEMS))


def marginalized(world, logs):
    """obp's ordinary and self-normalized estimates. obp takes seconds over rows × items, so it is
    run on the start of one log, and must equal the formula that serves for them all."""
    _, behavior, target = world.tables
    start = logs[0].head(1000)
    labels, chances = world.for_obp(start)
    ratios = [(target @ each) / (behavior @ each) for each in chances.transpose(2, 0, 1)]

    def by_formula(log):
        user, reward = log["row_of_table"].to_numpy(), log["reward"].to_numpy()
        columns = zip(ratios, world.for_obp(log)[0].T, strict=True)
        weight = np.prod([each[user, own] for each, own in columns], axis=0)
        return np.mean(weight * reward), np.average(reward, weights=weight)

    user, action, reward = (start[name].to_numpy() for name in ("row_of_table", "action", "reward"))
    given = {"action": action, "reward": reward, "labels": labels, "chances": chances}
    theirs, _ = peers.ask(
        "peer_items.marginalized", behavior=behavior[user], target=target[user], **given
    )
    np.testing.assert_allclose(theirs, by_formula(start), rtol=1e-9)
    return np.array([*map(by_formula, logs)])


def error(values, truth):
    return float(np.sqrt(np.mean(np.square(np.subtract(values, truth)))))


def scored(results, truth):
    """A run that gives no value counts as the logged one."""
    truth = np.broadcast_to(truth, len(results))
    values = [r.logged.value if r.value is None else r.value for r in results]

    def covers(intervals):
        low, high = np.transpose(intervals)
        return (low <= truth) & (truth <= high)

    covered = covers([each.interval for each in results])
    reliable = np.array([each.verdict == "reliable" for each in results])
    shares = (
        covered,
        reliable,
        reliable & ~covered,
        covers([(each.model or each).interval for each in results]),
        [each.item_weights.biased for each in results],
        [each.item_weights.items_differ for each in results],
    )
    return [f"{error(values, truth):.4f}", *(f"{np.mean(each):.0%}" for each in shares)]


SCORES = [
    "Default",
    "Covers",
    "Reliable",
    "Reliable, missed",
    "Model covers",
    "Biased",
    "Items differ",
]


def study(worlds, count, ways):
    def rows():
        for name, world in worlds.items():
            world = replace(world)  # A copy, whose tables are freed after it.
            logs = [world.log(seed) for seed in range(count)]
            theirs = [f"{error(each, world.value):.4f}" for each in marginalized(world, logs).T]
            plain = [op.evaluate(log.select("reward", "^.*_prob$")) for log in logs]
            without = scored_plainly(plain, world.value)
            by_log = [[*evaluated(world, log, ways)] for log in logs]
            for told, results in zip(ways, zip(*by_log, strict=True), strict=True):
                yield [name, told, without, *theirs, *scored(results, world.value)]

    peers.print_table(["World", "Told", "No role", "obp", "obp, normalized", *SCORES], rows())


def scored_plainly(results, truth):
    return f"{error([r.logged.value if r.value is None else r.value for r in results], truth):.4f}"


def light(result):
    """Without the policies, which hold rows × items."""
    return replace(result, inputs=None)


OBP_WORLDS = {
    "amounts, logging avoids the best": {
        "beta": -1.0,
        "reward_type": "continuous",
        "reward_std": 2.5,
    },
    "clicks": {"beta": 1.0, "reward_type": "binary"},
    "amounts, 8 columns of which 2 unseen": {
        "beta": -1.0,
        "reward_type": "continuous",
        "n_cat_dim": 8,
        "n_unobserved_cat_dim": 2,
    },
}


def on_obp_logs(worlds, count, rows=3000):
    """Each log is of another world of obp's, whose target is ε-greedy."""

    def lines():
        for name, settings in worlds.items():
            truths, theirs, with_chances, without = [], [], [], []
            for seed in range(100, 100 + count):
                (log, best, truth, found), _ = peers.ask(
                    "peer_items.synthetic", seed=seed, rows=rows, **settings
                )
                target = peer_items.epsilon_greedy(best)[:, :, None]
                options = {"columns": {"item_features": "action_embed_*"}, "features": "context_*"}
                with_chances.append(light(op.evaluate(log, target, **options)))
                without.append(light(op.evaluate(log | {"p_e_a": None}, target, **options)))
                ours = [with_chances[-1].estimates[each].value for each in ("mips", "mips_sn")]
                np.testing.assert_allclose(ours, found, rtol=1e-9)
                truths.append(truth)
                theirs.append(found)
            errors = [f"{error(each, truths):.4f}" for each in np.transpose(theirs)]
            yield [name, "with p_e_a", *errors, *scored(with_chances, truths)]
            yield [name, "without", *errors, *scored(without, truths)]

    peers.print_table(["obp's world", "Told", "obp", "obp, normalized", *SCORES], lines())


def speed():
    def rows(folder):
        for kind in ("groups", "numbers"):
            for count in (10_000, 1_000_000):
                world = replace(WORLDS["groups, weak"], describes=kind, rows=count)
                path = Path(folder, "log.parquet")
                world.log(0).drop("row_of_table", "target_prob").write_parquet(path)
                ((role, names),) = world.roles.items()
                for features in (None, "x_*"):
                    given = {"columns": world.roles, "features": features}
                    command = [sys.executable, "-m", "offpolicy", "evaluate", path]
                    command += ["--target", "choice:best", "--column", f"{role}={names}"]
                    command += ["--features", features] if features else []
                    seconds = (
                        peers.best_time(
                            lambda p=path, g=given: op.evaluate(p, "choice:best", **g), 2
                        ),
                        peers.best_time(
                            lambda c=command: subprocess.run(c, capture_output=True, check=True), 2
                        ),
                    )
                    yield [
                        kind,
                        f"{count:,}",
                        "5" if features else "none",
                        *(f"{s:.2f} s" for s in seconds),
                    ]

    with tempfile.TemporaryDirectory() as folder:
        peers.print_table(
            ["Items have", "Rows", "Features", "Python", "Command line"], rows(folder)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["worlds", "aside", "obp", "speed"])
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--only", default="", help="the worlds whose names hold this")
    parser.add_argument("--told", nargs="*", default=TOLD, choices=TOLD)
    given = parser.parse_args()
    for part, every in (("worlds", WORLDS), ("aside", ASIDE), ("obp", OBP_WORLDS)):
        chosen = {name: world for name, world in every.items() if given.only in name}
        if part == "obp" in given.parts:
            on_obp_logs(chosen, given.logs)
        elif part in given.parts:
            study(chosen, given.logs, given.told)
    if "speed" in given.parts:
        speed()
