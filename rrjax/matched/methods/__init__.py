"""The estimators, a file for each family. `registry` lists them by name."""
