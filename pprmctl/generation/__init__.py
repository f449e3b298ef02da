"""Sampling graded solutions."""
