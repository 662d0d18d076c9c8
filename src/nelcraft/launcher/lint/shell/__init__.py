"""Shell scripts: parsing, tracing, secrets and word splitting."""
