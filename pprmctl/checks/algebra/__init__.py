"""Expression trees, their values, and equations between them."""
