"""Monte Carlo tree search over steps, and the choice of preference pairs."""
