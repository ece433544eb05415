"""Emulators of a smooth function on the unit cube, from noisy values and gradients."""
