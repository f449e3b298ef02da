"""The record format: fields, signals, provenance, counts and the tree of steps."""
