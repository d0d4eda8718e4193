"""Time streamreg beside its peers: `python -m benchmarks --help`."""
