"""Generators turn chat messages into completions, and solvers turn those into graded solutions."""
