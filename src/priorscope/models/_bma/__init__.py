"""Bayesian model averaging over the subsets of a regression's columns."""
