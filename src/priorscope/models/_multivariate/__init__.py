"""Regressions and probits with several responses, some of which may be absent."""
