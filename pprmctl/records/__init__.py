"""The record format: reading, validating, grouping, writing and resuming."""
