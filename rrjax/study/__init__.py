"""Simulation studies: designs, the runner, measures and the store."""
