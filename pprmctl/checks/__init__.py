"""Reads the mathematical claims in a step's text, and checks them. No text is ever executed."""
