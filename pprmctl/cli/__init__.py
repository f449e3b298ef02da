"""The command line: flags, streams and exit statuses. It holds no logic of any one command."""
