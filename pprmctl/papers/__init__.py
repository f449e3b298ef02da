"""The papers' experiments: their Makefile, what each target costs, and the figures that the papers give."""
