"""One step scorer interface, and a family of reward models a module."""
