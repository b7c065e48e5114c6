"""Many items: what they have in common, weights over that, and a model of their rewards."""
