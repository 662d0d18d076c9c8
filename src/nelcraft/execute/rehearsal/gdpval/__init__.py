"""Rehearsing GDPVal: made-up office tasks, a small sandbox image, and a judge that reads the files."""
