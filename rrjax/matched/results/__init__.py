"""A fit with its names and units given back, and its tables."""
