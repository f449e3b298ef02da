"""Filtering a solution's steps with a statistical guarantee."""
