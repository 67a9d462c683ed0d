"""The figures of simulation studies."""
