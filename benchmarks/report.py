"""The time that a report adds to an evaluation, and its size.

    python benchmarks/report.py [--steps 10000000]

Each measurement is a new process, so it includes loading Matplotlib. Medians are reported.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

import offpolicy as op


def evaluated(
    steps: int, length: int, targets: int = 1, giant: bool = False
) -> op.Evaluation | op.Comparison:
    world = op.worlds.random_mdp(horizon=length, mismatch=0.5 / length**0.5)
    episodes = max(steps // length, 1)
    log = world.log(episodes)
    if giant:
        log = log.drop("step").with_columns(pl.col("episode").clip(lower_bound=episodes // 2))
    if targets == 1:
        return op.evaluate(log, world.target)
    away = world.target - world.behavior
    return op.compare(log, [world.behavior + away / k for k in range(1, targets + 1)])


SHAPES = {
    "episodes of 20 steps": partial(evaluated, length=20),
    "episodes of 1,000 steps": partial(evaluated, length=1000),
    "one-step episodes": partial(evaluated, length=1),
    "five targets compared": partial(evaluated, length=20, targets=5),
    "half of all steps in one episode": partial(evaluated, length=20, giant=True),
}


def measure(result: op.Evaluation | op.Comparison) -> tuple[float, float, int]:
    """Wall and CPU seconds of one report, and its bytes."""
    with tempfile.TemporaryDirectory() as folder:
        wall, cpu = time.perf_counter(), time.process_time()
        size = result.report(Path(folder, "report.html")).stat().st_size
        return time.perf_counter() - wall, time.process_time() - cpu, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", choices=SHAPES, help="measure this shape in this process")
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(measure(SHAPES[arguments.once](arguments.steps))))
        return
    print("| log | wall time | CPU time | size |\n|---|---|---|---|")
    for shape in SHAPES:
        command = [sys.executable, __file__, "--steps", str(arguments.steps), "--once", shape]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(arguments.repeats)]
        wall, cpu, size = map(statistics.median, zip(*runs, strict=True))
        print(f"| {shape} | {wall:.1f} s | {cpu:.1f} s | {size / 1000:.0f} kB |", flush=True)


if __name__ == "__main__":
    main()
