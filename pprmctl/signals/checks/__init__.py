"""Checking steps by execution: parsed claims, support from other solutions, and a model's assertions."""
