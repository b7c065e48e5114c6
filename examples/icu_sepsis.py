"""Sepsis treatment: judge bolder policies from simulated stays under the clinicians' policy.

The world is ICU-Sepsis, which Choudhary, Gupta and Thomas fitted to MIMIC-III, so every true chance
of survival is known. It is a benchmark, not medical advice, and comes with their MIT package:

    pip install --no-deps icu-sepsis==2.0.1
"""

import argparse
from importlib.metadata import distribution

import numpy as np
from matplotlib.figure import Figure

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="icu_sepsis.png", metavar="FILE.png")
arguments = parser.parse_args()
stays = 5000 if arguments.small else 100_000

with np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")) as file:
    world = op.worlds.icu_sepsis(file, mix=1.0)
clinicians, optimal = world.behavior, world.target
policies = {
    f"{mix:.0%} optimal": (1 - mix) * clinicians + mix * optimal for mix in (0.1, 0.25, 0.5, 1)
}
exact = {name: world.value(policy) for name, policy in policies.items()}

result = op.compare(world.log(stays), policies)
print(result, "\n\nExact:", ", ".join(f"{name} {value:.3f}" for name, value in exact.items()))

figure = Figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
op.plot.comparison(result, left).set_xlabel("chance of survival, 95% interval")
truths = [*(exact[name] for name in result.ranking), world.value(clinicians)]
left.plot(truths, range(len(truths)), "k|", ms=18, mew=1.5)
left.set_title(f"From {stays:,} stays; black bars are the exact values", size="medium", pad=22)
op.plot.ess_by_step(result["50% optimal"], right).set_ylabel("stays")
right.set_title("What the log is worth to the 50% optimal policy", size="medium", pad=22)
figure.savefig(arguments.out, dpi=100)
