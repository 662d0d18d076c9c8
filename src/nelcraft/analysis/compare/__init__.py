"""Comparing candidates with a baseline."""
