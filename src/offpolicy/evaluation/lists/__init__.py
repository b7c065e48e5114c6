"""The run for a log of lists. It joins that of other logs again where an answer is judged."""
