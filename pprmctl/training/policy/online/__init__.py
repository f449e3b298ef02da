"""Reinforcement learning on the policy's own solutions."""
