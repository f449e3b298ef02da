"""Language models that rate steps by what they write, or by the chance that they would write yes."""
