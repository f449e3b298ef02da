"""Splitting text into steps, finding its final answer and grading it."""
