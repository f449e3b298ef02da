"""Output for people: tables, coloured steps and progress."""
