"""Launcher configs: writing, linting, rehearsing, launching and diagnosing them."""
