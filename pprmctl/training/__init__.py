"""Losses and the reward model trainer."""
