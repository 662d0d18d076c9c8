"""Whether a running or finished job is healthy, from its logs and rows."""
