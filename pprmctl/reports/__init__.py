"""Output for people: terminal tables, Markdown, plots and drawings of records."""
