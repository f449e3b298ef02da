"""Theorems to prove in Lean 4 or Isabelle, graded by the prover itself."""
