"""PPO's speed on CartPole-v1 beside Stable-Baselines3 and SBX, on one core with equal settings.

    taskset -c 1 python benchmarks/ppo_speed.py --peers PEERS/bin/python

PEERS is an environment with requirements/ppo.txt. Each measurement is a new process, the libraries
take turns, and medians are reported. Only offpolicy's times include scoring 20 greedy episodes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

STEPS = 100_000
ZOO_OPTIONS = (
    "--envs 8 --rollout 32 --batch 256 --epochs 20 --gamma 0.98 --gae-lambda 0.8 "
    "--lr 1e-3 --clip 0.2 --anneal"
)
# Whole rollouts of the default 2,048 steps.
WARM_UP_STEPS, STEADY_STEPS = 2 * 2048, 30 * 2048

Seconds = tuple[float, float]  # wall, CPU


def peer(library: str, settings: str) -> Callable[[int], object]:
    from importlib import import_module

    from stable_baselines3.common.env_util import make_vec_env

    zoo = {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": lambda left: 1e-3 * left,
        "clip_range": lambda left: 0.2 * left,
    }
    envs, options = (8, zoo) if settings == "zoo" else (1, {})
    ppo = import_module(library).PPO
    return ppo("MlpPolicy", make_vec_env("CartPole-v1", envs), seed=0, **options).learn


def ours(normalize: bool) -> Callable[[int], object]:
    import offpolicy as op

    return lambda steps: op.ppo.train("CartPole-v1", steps, normalize=normalize)


def child(library: str, settings: str) -> None:
    if settings == "zoo":
        peer(library, settings)(STEPS)
        return
    learn = ours(settings == "normalized") if library == "offpolicy" else peer(library, settings)
    learn(WARM_UP_STEPS)
    wall, cpu = time.perf_counter(), time.process_time()
    learn(STEADY_STEPS)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))


def launch(command: list[str], variables: dict[str, str]) -> tuple[Seconds, str]:
    """How long a process took, and what it printed."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""} | variables
    wall, before = time.perf_counter(), os.times()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    wall, after = time.perf_counter() - wall, os.times()
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return (wall, sum(after[2:4]) - sum(before[2:4])), done.stdout


def report(title: str, times: dict[str, list[Seconds]]) -> None:
    medians = {
        name: [statistics.median(clock) for clock in zip(*runs, strict=True)]
        for name, runs in times.items()
    }
    base_wall, base_cpu = medians["offpolicy"]
    print(f"\n| {title} | wall, s | CPU, s | ratio, wall | ratio, CPU |\n|---|---|---|---|---|")
    for name, (wall, cpu) in medians.items():
        print(
            f"| {name} | {wall:.2f} | {cpu:.2f} | {wall / base_wall:.1f} | {cpu / base_cpu:.1f} |"
        )


def compare(peers: str, repeats: int, scratch: Path) -> None:
    # Everyone gets compiled bytecode, whichever installer made the environment.
    shared = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    command = [sys.executable, "-c", "from offpolicy.cli.main import main; main()"]
    command += ["ppo", "CartPole-v1"]
    launch([*command, "--steps", "1"], shared | {"XDG_CACHE_HOME": str(scratch)})
    command += ["--steps", str(STEPS), *ZOO_OPTIONS.split()]

    def child_of(library: str, settings: str) -> list[str]:
        python = sys.executable if library == "offpolicy" else peers
        return [python, __file__, "--child", library, settings]

    # The `offpolicy` command turns on JAX's compilation cache, so SBX is also timed with it.
    caching_sbx = [
        *("env", f"JAX_COMPILATION_CACHE_DIR={scratch / 'sbx'}"),
        *("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0", *child_of("sbx", "zoo")),
    ]
    launch(caching_sbx, shared)
    launch([peers, "-c", "import torch._dynamo"], shared)

    whole, steady = defaultdict(list), defaultdict(list)
    for repeat in range(repeats):
        cache = {"XDG_CACHE_HOME": str(scratch / f"cache{repeat}")}
        for name, process in {
            "offpolicy, first run (compiles)": [*command, "--no-normalize"],
            "offpolicy": [*command, "--no-normalize"],
            "Stable-Baselines3": child_of("stable_baselines3", "zoo"),
            "SBX": child_of("sbx", "zoo"),
            "SBX, given a compilation cache": caching_sbx,
        }.items():
            whole[name].append(launch(process, shared | cache)[0])
        for name, process in {
            "offpolicy": child_of("offpolicy", "default"),
            "offpolicy, normalizing": child_of("offpolicy", "normalized"),
            "Stable-Baselines3": child_of("stable_baselines3", "default"),
            "SBX": child_of("sbx", "default"),
        }.items():
            steady[name].append(json.loads(launch(process, shared)[1]))
    report(f"RL Zoo's settings, {STEPS:,} steps, whole process", whole)
    report(f"Default settings, {STEADY_STEPS:,} steps, steady state", steady)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(*arguments.child)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments.peers, arguments.repeats, Path(folder))
