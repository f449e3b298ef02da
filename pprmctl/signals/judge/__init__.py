"""A language model that reviews solutions."""
