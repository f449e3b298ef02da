"""A module for each command, with its Python function and its stage, grouped as --help groups them."""
