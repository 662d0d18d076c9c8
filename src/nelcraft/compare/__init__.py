"""Joining two runs, their comparability and the verdict."""
