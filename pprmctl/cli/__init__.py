"""The command line: one module per command, each flags, a late import and one call."""
