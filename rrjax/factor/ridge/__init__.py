"""Partial factor ridge regression: the Equinox module and its estimator."""
