"""The priors, and the coordinates that make their posteriors nearly normal."""
