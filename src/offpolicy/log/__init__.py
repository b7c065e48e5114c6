"""The validated log: flat columns and episode offsets."""
