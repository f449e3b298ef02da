"""Samplers, step scorers, tree packing and devices."""
