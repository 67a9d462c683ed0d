"""The sampler of the joint model of X and y. `model` states it; `sweep` lists the moves."""
