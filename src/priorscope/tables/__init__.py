"""Data files, read as people save them."""
