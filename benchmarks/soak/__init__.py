"""Long mixed work with faults, and turns beside unruly modules: `python -m benchmarks.soak`."""
