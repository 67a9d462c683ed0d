"""What a fitted regression needs in use: its preprocessing, diagnostics and file. None of it imports JAX."""
