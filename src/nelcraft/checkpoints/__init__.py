"""A model's own files: where they are, what they say, and the limits that they put on serving it."""
