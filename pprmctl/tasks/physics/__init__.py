"""Physics problems, whose answers are quantities."""
