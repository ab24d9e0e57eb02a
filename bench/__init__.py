"""Benchmarks: Gantry beside its peers in one run, as ratios. Run `python -m bench --help`."""
