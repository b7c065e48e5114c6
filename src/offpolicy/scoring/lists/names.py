"""The weightings' names, apart from their code so that other logs need not load it."""

WHOLE_LIST, CASCADE, PER_SLOT = "whole_list", "cascade", "per_slot"
POSITION_BASED, PSEUDO_INVERSE = "position_based", "pseudo_inverse"
