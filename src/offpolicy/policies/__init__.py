"""Every way to state a policy, turned into probabilities for a log's rows."""
