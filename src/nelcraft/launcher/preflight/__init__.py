"""Probes of what a job will need, made before it is submitted."""
