"""One sampler interface, and an engine a module."""
