"""Checks of conversions, and of arithmetic with units."""
