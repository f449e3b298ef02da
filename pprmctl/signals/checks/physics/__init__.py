"""Checks of dimensions, unit conversions and conservation balances."""
