"""The other tools, each set up to do the same job."""
