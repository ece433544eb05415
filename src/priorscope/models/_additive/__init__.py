"""Partial linear and additive regressions."""
