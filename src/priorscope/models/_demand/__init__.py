"""The almost ideal demand system, and experts' priors on it."""
