"""Estimators: pure functions, no I/O."""
