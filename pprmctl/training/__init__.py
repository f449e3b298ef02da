"""Training reward models and policies, and what the two trainers share."""
