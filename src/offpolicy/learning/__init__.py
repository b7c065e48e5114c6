"""Better policies from reweighted data: collection, control, losses and PPO."""
