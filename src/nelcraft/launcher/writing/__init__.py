"""From a site profile, a checkpoint and flags to a filled template."""
