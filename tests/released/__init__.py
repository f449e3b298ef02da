"""What release 0.1.0 does, seen from outside. These tests and what they store stay as they are in later releases."""
