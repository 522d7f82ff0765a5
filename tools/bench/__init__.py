"""The benchmark: this project beside its peers, each in its own process. Run `python -m tools.bench`."""
