"""Finds the mathematical statements in a solution, and what its words say about them."""
