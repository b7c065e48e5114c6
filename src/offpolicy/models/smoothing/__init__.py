"""How the reward changes as a continuous action moves away from the target's own."""
