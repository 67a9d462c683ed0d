"""The Gibbs and Metropolis moves. `sweep` lists them in order."""
