"""Training a policy on preference pairs."""
