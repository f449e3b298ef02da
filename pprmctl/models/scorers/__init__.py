"""One step scorer interface, and an engine a module."""
