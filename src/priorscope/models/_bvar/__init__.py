"""Bayesian vector autoregressions: one file per prior, and the parts that they share."""
