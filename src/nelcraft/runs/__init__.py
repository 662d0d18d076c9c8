"""Finding and reading a run's artifacts; accounting; health."""
