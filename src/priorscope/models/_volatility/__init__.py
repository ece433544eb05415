"""Stochastic volatility, alone and in VARs."""
