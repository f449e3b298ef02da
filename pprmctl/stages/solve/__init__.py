"""The commands that get problems and solutions."""
