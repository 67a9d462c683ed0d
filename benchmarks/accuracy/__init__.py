"""Error and coverage."""
