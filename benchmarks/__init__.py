"""Speed and memory beside peers. `python -m benchmarks.run` runs them all."""
