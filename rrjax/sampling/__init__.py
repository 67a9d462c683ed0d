"""Batched Markov kernels and their diagnostics. Nothing here knows a model."""
