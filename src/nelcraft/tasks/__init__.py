"""Tasks for the runner, from the user's own files and from lm-evaluation-harness."""
