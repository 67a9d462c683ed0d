"""One copy of each helper that the rest of the package shares."""
