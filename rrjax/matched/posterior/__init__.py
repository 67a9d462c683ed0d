"""The Bayesian models of matched data, in the form that the fast sampler needs."""
