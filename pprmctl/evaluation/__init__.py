"""Metrics, with their confidence intervals and paired tests."""
