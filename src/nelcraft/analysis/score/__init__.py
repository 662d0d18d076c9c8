"""The score of a run, and whether it may be reported."""
