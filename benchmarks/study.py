"""Coverage, width, verdicts and error in worlds of known value, beside the peers' intervals.

python benchmarks/study.py [--fresh 50] [--share 0.1]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import peers
import polars as pl
from study_worlds import fresh_trials, sepsis_dynamics, trials

import offpolicy as op

CLASSIC = ("ois", "wis", "pdis", "wpdis")
PEER_LOGS = 1000


def peer_intervals(world, log):
    """Each peer where it applies: scope-rl needs equal lengths, the others one step."""
    given = {"log": peers.arrays(log), "policy": world.policy}
    if world.horizon == 1:
        largest = (world.target / np.where(world.behavior > 0, world.behavior, np.inf)).max()
        yield "obp", peers.ask("obp_interval", **given)[0]
        yield "vw", peers.ask("cressie_read", **given, weights=(0, max(largest, 1.001)))[0]
    if world.horizon:
        options = {"name": "wpdis", "steps": world.horizon, "gamma": world.gamma}
        yield "scope-rl", peers.ask("scope_rl_interval", **given, **options)[0]


def run(trial, share, with_peers):
    world, rows, theirs = trial.world, [], {}
    truth = world.value()
    lift = truth - world.value(world.behavior)

    def judged(interval, value=truth):
        return interval[0] - 1e-9 <= value <= interval[1] + 1e-9, interval[1] - interval[0]

    for seed in range(int(trial.logs * share)):
        log = trial.log(seed)
        result = op.evaluate(log, world.policy, gamma=world.gamma)
        covered, width = judged(result.interval)
        rows.append(
            {
                "covered": covered,
                "width": width,
                "lift": judged(result.lift.interval, lift)[0],
                "reliable": result.verdict == "reliable",
                "fooled": result.verdict == "reliable" and not covered,
                "ess": result.diagnostics.ess,
                **{n: result.estimates[n].value for n in ("auto", *CLASSIC)},
            }
        )
        if with_peers and seed < PEER_LOGS * share:
            for name, interval in peer_intervals(world, log):
                theirs.setdefault(name, []).append((*judged(interval), width))
    logs = pl.DataFrame(rows, infer_schema_length=None)
    errors = {n: ((logs[n] - truth) ** 2).mean() ** 0.5 for n in ("auto", *CLASSIC)}
    best = min(errors[name] for name in CLASSIC)
    found = logs.drop("auto", *CLASSIC).mean().row(0, named=True)
    found.update(name=trial.name, kind=trial.kind, markov=trial.sequential_markov)
    found.update(ess=logs["ess"].median(), error=None, width=None, peers={})
    if trial.kind != "other":
        found.update(error=errors["auto"] / best, width=logs["width"].mean() / (3.92 * best))
    for name, own in theirs.items():
        covered, width, ours = np.mean(own, axis=0)
        found["peers"][name] = f"{covered:.0%} ({width / ours:.3g})"
    return found


def ratio(value):
    return "" if value is None else f"{value:.2f}"


def geometric_mean(results, column, chosen):
    values = [each[column] for each in results if chosen(each) and each[column] is not None]
    return float(np.exp(np.mean(np.log(values)))) if values else None


def report(results):
    columns = ("covered", "lift", "reliable", "fooled")
    peers.print_table(
        [
            "World",
            "ESS",
            "Covered",
            "Lift covered",
            "Reliable",
            "Reliable, missed",
            "Width",
            "Error",
        ],
        [
            [
                r["name"],
                f"{r['ess']:.0f}",
                *(f"{r[c]:.1%}" for c in columns),
                ratio(r["width"]),
                ratio(r["error"]),
            ]
            for r in results
        ],
    )
    names = ("scope-rl", "obp", "vw")
    peers.print_table(
        ["World", "offpolicy", "scope-rl", "obp", "vw-estimators"],
        [
            [r["name"], f"{r['covered']:.0%}", *(r["peers"].get(name, "") for name in names)]
            for r in results
            if r["peers"]
        ],
    )
    for kind in ("mild", "hard"):
        print(
            f"Width, {kind}:",
            ratio(geometric_mean(results, "width", lambda r, k=kind: r["kind"] == k)),
        )
    print(
        "Times lower error, Markov:",
        ratio(1 / geometric_mean(results, "error", lambda r: r["markov"])),
    )
    print("Lowest coverage:", min((r[c], c, r["name"]) for r in results for c in columns[:2]))
    print("Most often reliable and missed:", max((r["fooled"], r["name"]) for r in results))
    print("Highest error:", max((r["error"] or 0, r["name"]) for r in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", type=int, help="study this many random worlds instead")
    parser.add_argument("--seed", type=int, default=0, help="draws other worlds of each kind")
    parser.add_argument("--share", type=float, default=1.0, help="of each world's logs")
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    chosen = (
        fresh_trials(given.fresh, given.seed)
        if given.fresh
        else trials(given.seed, sepsis_dynamics())
    )
    work = partial(run, share=given.share, with_peers=not (given.fresh or given.no_peers))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        report(list(pool.map(work, chosen)))
