"""Ordinary against weighted importance sampling: Sutton and Barto's figure 5.3.

Both estimate one blackjack state's value from random play. Ordinary sampling is unbiased, yet
weighted sampling has the far lower error while episodes are few.
"""

import argparse

import polars as pl
from matplotlib.figure import Figure

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="blackjack.png", metavar="FILE.png")
arguments = parser.parse_args()
episodes = 300_000 if arguments.small else 4_000_000
sizes = [1, 10, 100, 1000, 10_000]
if not arguments.small:
    sizes = sorted([*sizes, 2, 3, 5, 20, 50, 200, 500, 2000, 5000])

world = op.worlds.blackjack()
log = world.log(episodes)
log = log.with_columns(target_prob=world.target[log["state"], log["action"]])


def squared_errors(estimator: str, size: int) -> pl.Series:
    """Of each run of `size` episodes. With runs as states, one table holds all their estimates."""
    runs = log.with_columns(state=pl.col("episode") // size).filter(pl.col("state") < 200_000)
    values = op.state_values(runs, estimator=estimator)["value"]
    return (values.fill_null(0) - world.value()) ** 2  # As in the book, no estimate counts as 0.


errors = {name: {size: squared_errors(name, size) for size in sizes} for name in ("ois", "wis")}
ordinary, weighted = ([each.mean() for each in found.values()] for found in errors.values())

print(f"Exact value {world.value():.6f}. Mean squared error:")
for row in zip(sizes, ordinary, weighted, strict=True):
    print("{:>7,} episodes: ordinary {:<8.3g} weighted {:.3g}".format(*row))

figure = Figure(figsize=(6.4, 3.8), layout="constrained")
ax = figure.subplots()
ax.loglog(sizes, ordinary, "s-", c="#D55E00", ms=4, label="ordinary")
ax.loglog(sizes, weighted, "o-", c="#0072B2", ms=4, label="weighted")
ax.set(xlabel="episodes", ylabel="mean squared error", title="Blackjack: a soft 13 against a 2")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
figure.savefig(arguments.out, dpi=110)
