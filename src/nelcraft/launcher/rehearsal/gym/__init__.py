"""Rehearsing the benchmarks of the Gym template."""
