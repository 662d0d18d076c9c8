"""Rehearsing GDPVal: made-up office tasks, and a judge that reads the files."""
