"""A seeded simulation of a grid of real nodes under random faults, on a fake clock and an in-memory network."""
