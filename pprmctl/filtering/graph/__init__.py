"""The dependency graph of a solution's steps."""
