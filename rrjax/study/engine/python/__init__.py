"""Designs and methods in ordinary Python. Worker processes import this folder, so most of it needs no JAX."""
