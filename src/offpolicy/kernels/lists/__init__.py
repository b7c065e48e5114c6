"""Probabilities of lists that are drawn one slot after another, without replacement.

Request i has the candidates starts[i] up to starts[i + 1], and shows shown[i, :lengths[i]].
"""
