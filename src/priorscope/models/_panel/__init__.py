"""Panels and stochastic frontiers, with each group's effect integrated out and then drawn as a quantity."""
