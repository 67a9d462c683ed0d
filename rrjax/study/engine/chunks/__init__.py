"""A chunk of replicates, as a task that any worker can run: make the data, fit them and score the fits."""
