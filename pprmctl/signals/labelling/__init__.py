"""Labels made with hindsight: the probability of each position of a solution's first error, from all the evidence."""
