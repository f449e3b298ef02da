"""Reward models: their families, the packing of step trees, and probes."""
