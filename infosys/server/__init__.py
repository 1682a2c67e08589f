"""The front ends, and the assembly of a node."""
