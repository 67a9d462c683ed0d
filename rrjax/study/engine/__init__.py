"""Plans, compiles, runs and stores a study. Nothing here knows a model."""
