"""Scoring, comparing and checking runs."""
