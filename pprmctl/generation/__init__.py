"""Graded solutions from a sampler: plain, with tools, guided by a reward model, or repaired."""
