"""What is fitted to a log of lists: the slots' factors, and a model of a slot's reward."""
