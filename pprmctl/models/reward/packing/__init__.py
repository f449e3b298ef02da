"""Tree packing: runs a problem's solutions as one sequence, so that a shared prefix is computed once."""
