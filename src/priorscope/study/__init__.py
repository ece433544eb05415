"""Study files: a whole analysis, written down in TOML."""
