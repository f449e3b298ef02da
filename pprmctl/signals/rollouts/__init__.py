"""Monte Carlo values of steps, and the tree search that finds a solution's first error."""
