"""The commands that filter steps with a guarantee."""
