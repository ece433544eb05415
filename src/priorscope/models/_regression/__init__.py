"""Single-equation regressions, each a prior on the coefficients combined with a law for the response."""
