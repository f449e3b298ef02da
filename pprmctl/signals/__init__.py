"""The sources of opinions about steps, and the preference pairs that are made from them."""
