"""RLlib's offline data: JSON batches from its old API stack, Parquet from the new."""
