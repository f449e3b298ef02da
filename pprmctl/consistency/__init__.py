"""Claims, checks, the dependency graph and the conformal filter."""
