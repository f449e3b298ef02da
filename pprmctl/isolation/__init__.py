"""Processes apart from ours: workers that can be killed, replicas of a model, and the code sandbox."""
