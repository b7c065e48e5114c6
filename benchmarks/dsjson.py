"""A million DSJSON events to an answer, beside a json.loads loop that feeds vw-estimators.

    python benchmarks/dsjson.py --peers PEERS/bin/python

PEERS is an environment with vw-estimators. Both sides evaluate the first-candidate baseline by
ordinary and weighted importance sampling. Each run is a new process, the two take turns, and
medians are reported: of the work alone, after a warm-up on a few events, and of the whole process.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def write_log(path: Path, events: int) -> None:
    """Events of about a kilobyte with four candidates, shaped like Azure Personalizer's."""
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(events):
            best = rng.randrange(4)
            chosen = best if rng.random() < 0.8 else rng.randrange(4)
            order = [chosen, *(other for other in range(4) if other != chosen)]
            chances = [0.85 if action == best else 0.05 for action in order]
            reward = float(rng.random() < 0.1 * (chosen + 1))
            event_id = f"{rng.getrandbits(128):032x}"
            candidates = [
                {
                    "_tag": f"article-{item}",
                    "i": {"constant": 1, "id": f"article-{item}"},
                    "j": [{"topic": f"topic-{item % 7}", "length": "short", "fresh": "yes"}],
                }
                for item in rng.sample(range(1000), 4)
            ]
            user = {"daypart": "evening", "device": "phone", "segment": f"s{number % 50}"}
            event = {
                "_label_cost": -reward,
                "_label_probability": chances[0],
                "_label_Action": chosen + 1,
                "_labelIndex": chosen,
                "o": [{"v": reward, "EventId": event_id, "ActionTaken": False}],
                "Timestamp": "2024-01-31T17:05:00.0000000Z",
                "Version": "1",
                "EventId": event_id,
                "a": [action + 1 for action in order],
                "c": {"User": [user], "_multi": candidates},
                "p": chances,
                "VWState": {"m": f"{event_id}/{event_id}"},
                "_original_label_cost": -reward,
            }
            file.write(json.dumps(event, separators=(",", ":")) + "\n")


def by_offpolicy(path: str) -> list[float]:
    import offpolicy as op

    result = op.evaluate(path, target="always:0", estimators=["ois", "wis"])
    return [estimate.value for estimate in result.estimates.values()]


def by_vw_estimators(path: str) -> list[float]:
    from estimators.bandits import ips, snips

    both = [ips.Estimator(), snips.Estimator()]
    with Path(path).open() as file:
        for line in file:
            event = json.loads(line)
            target = float(event["_labelIndex"] == 0)
            for estimator in both:
                estimator.add_example(event["_label_probability"], -event["_label_cost"], target)
    return [estimator.get() for estimator in both]


SIDES = {"offpolicy": by_offpolicy, "vw-estimators": by_vw_estimators}


def run_side(side: str, warm_up: str, log: str) -> None:
    SIDES[side](warm_up)
    wall, cpu = time.perf_counter(), time.process_time()
    values = SIDES[side](log)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(json.dumps({"work": wall, "work, CPU": cpu, "values": values}))


def compare(peers: str, events: int, repeats: int) -> None:
    runs: dict[str, list[dict]] = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as folder:
        warm_up, log = Path(folder, "few.json"), Path(folder, "log.json")
        write_log(warm_up, 100)
        write_log(log, events)
        print(f"{events:,} events, {log.stat().st_size / 1e6:,.0f} MB")
        for _ in range(repeats):
            for side, python in zip(SIDES, (sys.executable, peers), strict=True):
                start = time.perf_counter()
                output = subprocess.check_output([python, __file__, "--side", side, warm_up, log])
                runs[side].append(json.loads(output) | {"process": time.perf_counter() - start})
    for side, results in runs.items():
        print("{:14} ois {:.10f}  wis {:.10f}".format(side, *results[0]["values"]))
    for measure in ("work", "work, CPU", "process"):
        ours, theirs = (statistics.median(run[measure] for run in runs[side]) for side in SIDES)
        print(
            f"{measure:14} {ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f} times as fast"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, help="a Python with vw-estimators")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_side(*arguments.side)
    else:
        compare(arguments.peers, arguments.events, arguments.repeats)
