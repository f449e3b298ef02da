"""Find the wrong step in a language model's maths solution, and train models to make fewer."""

__version__ = "0.1.0"
