"""CCPO's self-play."""
