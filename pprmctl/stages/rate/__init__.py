"""The commands that rate each step."""
