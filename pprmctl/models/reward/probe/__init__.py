"""Probes: reward models that are a frozen language model and a small head on what it computes."""
