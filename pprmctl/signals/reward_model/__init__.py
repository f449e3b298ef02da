"""Scoring steps with a reward model, on transformers, vLLM or a server."""
