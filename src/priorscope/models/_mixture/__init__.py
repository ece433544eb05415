"""Finite mixtures of normal laws, and of normal regressions."""
