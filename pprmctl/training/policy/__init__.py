"""Trains a policy: online from step rewards, by self-play, or offline from pairs."""
