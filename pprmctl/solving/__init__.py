"""Ways to solve a problem beyond plain sampling: guided search, tool use and repair."""
