"""The rules that confirm or refute a claim. `step_checks.py` lists them."""
