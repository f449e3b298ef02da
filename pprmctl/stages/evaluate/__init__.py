"""The evaluations."""
