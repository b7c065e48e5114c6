"""Lists beside obp and vw-estimators: that the estimators agree, and how long they take.

python benchmarks/lists.py [REQUESTS]
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from peers import ask, best_time, print_table
from study_list_worlds import WORLDS

import offpolicy as op
from offpolicy.engines.parts import InMemory
from offpolicy.policies.lists.forms import parse
from offpolicy.policies.lists.requests import over_requests

PIECE = 250_000


def candidate_rows(shown, rewards=0.0, **scores):
    requests, candidates = next(iter(scores.values())).shape
    position, reward = np.full((2, requests, candidates), np.nan)
    np.put_along_axis(position, shown, np.arange(shown.shape[1]), 1)
    np.put_along_axis(reward, shown, rewards, 1)
    columns = {"position": position, "reward": reward, **scores}
    frame = pl.DataFrame({name: each.ravel() for name, each in columns.items()}, nan_to_null=True)
    return frame.with_columns(request=pl.int_range(pl.len()) // candidates)


def agreement():
    (feedback, old, new, theirs), _ = ask(
        "peer_lists.obp_slates", requests=500, candidates=7, slots=4, seed=1
    )
    shown, rewards = (feedback[key].reshape(-1, 4) for key in ("action", "reward"))
    frame = candidate_rows(shown, rewards, old=old, new=new)
    for source, ours in (
        ("obp's feedback", op.evaluate(feedback, estimators=[*theirs])),
        ("the scores", op.evaluate(frame, "softmax:new", "softmax:old", estimators=[*theirs])),
    ):
        gap = max(abs(ours.estimates[name].value - value) for name, value in theirs.items())
        yield f"obp's three, plain and self-normalized, from {source}", f"{gap:.0e}"

    rng = np.random.default_rng(1)
    (behavior, target), outcome = rng.uniform(0.1, 1, (2, 5000, 3)), rng.normal(size=5000)
    value, _ = ask(
        "peer_lists.vw_pseudo_inverse", behavior=behavior, target=target, outcome=outcome
    )
    cells = pl.DataFrame({"slot_prob": behavior, "target_slot_prob": target, "outcome": outcome})
    ours = op.evaluate(cells, estimators="pseudo_inverse")
    yield "vw-estimators' pseudo-inverse", f"{abs(ours.value - value):.0e}"


def slot_probabilities(log):
    softmax = parse("softmax:score", "target", InMemory(log))[0].score(log)
    blocks = over_requests(log, lambda requests: np.einsum("rkk->rk", softmax(requests).places()))
    return np.concatenate([*blocks])


def probabilities():
    rng = np.random.default_rng(2)
    for candidates, slots, for_obp in ((5, 2, 2000), (10, 3, 1000), (12, 4, 100), (20, 5, 2)):
        scores = rng.normal(size=(20_000, candidates))
        shown = np.argsort(-scores - rng.gumbel(size=scores.shape))[:, :slots]
        theirs, time = ask(
            "peer_lists.obp_slot_probabilities", scores=scores[:for_obp], shown=shown[:for_obp]
        )
        ours = partial(slot_probabilities, op.read_log(candidate_rows(shown, score=scores)))
        each, gap = best_time(ours) / len(scores), np.abs(ours()[:for_obp].ravel() - theirs).max()
        yield (
            f"{slots} of {candidates}",
            f"{1e6 * each:.2f}",
            f"{time / for_obp / each:,.0f}",
            f"{gap:.0e}",
        )


def speed(requests, folder):
    world, path = (
        replace(WORLDS[0], requests=min(PIECE, requests), candidates=20, slots=5),
        folder / "lists.parquet",
    )
    pieces = range(requests // world.requests)
    logs = (world.log(each).with_columns(pl.col("request") + each * PIECE) for each in pieces)
    frame = pl.concat(logs)
    frame.write_parquet(folder / "features.parquet")
    frame.drop("^x.*$").write_parquet(path)
    del frame
    for target, estimator, features in (
        ("top:new", "per_slot", None),
        ("softmax:new,0.5", "per_slot", None),
        ("top:new", "auto", None),
        ("top:new", "auto", "x*"),
    ):
        own = folder / "features.parquet" if features else path
        read = best_time(partial(pl.read_parquet, own), 3)
        options = {"estimators": estimator, "features": features}
        time = best_time(partial(op.evaluate, own, target, "softmax:old", **options), 2)
        command = [sys.executable, "-m", "offpolicy", "evaluate", own, "--target", target]
        command += ["--behavior", "softmax:old", "--estimator", estimator]
        command += ["--features", features] * bool(features)
        whole = best_time(partial(subprocess.run, command, check=True, capture_output=True), 1)
        name = f"{estimator}, `{target}`" + ", 4 features" * bool(features)
        yield name, f"{time:.2f}", f"{time / read:.1f}", f"{whole:.2f}"


def main(requests=1_000_000):
    print_table(["Estimators", "Largest difference"], agreement())
    header = ["Slots", "µs a request", "Times as fast as obp", "Largest difference"]
    print_table(header, probabilities())
    with tempfile.TemporaryDirectory() as folder:
        header = [f"{int(requests):,} requests", "Seconds", "Times Polars' read", "Command line"]
        print_table(header, speed(int(requests), Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
