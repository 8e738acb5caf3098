"""nestcodec beside its peers and the truth. `python -m benchmarks --help` gives the usage."""
