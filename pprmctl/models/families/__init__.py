"""The kinds of reward model, a module each: how one is recognised, what it reads, and where its reward is."""
