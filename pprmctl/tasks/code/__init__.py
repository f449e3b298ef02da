"""Programming problems in Python, graded by their tests."""
