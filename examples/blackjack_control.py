"""The blackjack policy that off-policy Monte Carlo control learns, beside its values.

Needs the `gym` extra.
"""

import argparse

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="blackjack_control.png", metavar="FILE.png")
arguments = parser.parse_args()
episodes = 20_000 if arguments.small else 1_000_000

learned = op.control("Blackjack-v1", episodes, method="textbook")

# The policy's exact value, with every sum from 12 up as likely a start as any other.
world = op.worlds.blackjack(start=None)
chances = {(state, action): prob for state, action, prob in learned.policy.iter_rows()}
states = [",".join(map(str, state)) for state in op.worlds.BLACKJACK_STATES]
table = np.array([[chances.get((state, action), 0) for action in (0, 1)] for state in states])
value, best = world.value(table), world.value(world.optimal())
agreed = (table == world.optimal()).all(axis=1).sum()
print(f"Value {value:.4f}, optimal {best:.4f}; optimal in {agreed} of {len(states)} states")

shown = pl.col("state").is_in(states)
policy = learned.policy.filter(shown).with_columns(
    pl.col("action").replace_strict({0: "stick", 1: "hit"})
)
values = learned.q.filter(shown).group_by("state").agg(pl.col("value").max())
parts = "player's sum", "dealer's card", "ace"
figure = Figure(figsize=(11, 7), layout="constrained")
hands = {1: "a usable ace", 0: "no usable ace"}
for (left, right), (ace, hand) in zip(figure.subplots(2, 2), hands.items(), strict=True):
    op.plot.policy(policy, left, parts=parts, where={"ace": ace}).set_title(f"Policy with {hand}")
    op.plot.values(values, right, parts=parts, where={"ace": ace}).set_title(f"Value with {hand}")
figure.savefig(arguments.out, dpi=95)
