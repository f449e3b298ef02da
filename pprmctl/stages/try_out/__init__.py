"""The demo, and the checks of an installation."""
