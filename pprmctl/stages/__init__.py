"""A module for each command. Its stage class declares the command, its man page and its Python function."""
