"""--help, man pages and shell completions, all made from the commands' own definitions."""
