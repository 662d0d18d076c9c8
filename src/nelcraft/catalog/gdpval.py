"""Facts about GDPVal that writing, probing and reading a run all need."""

TASKS = 220
# A run whose only reference has this id is scored as head to head.
BASELINE_ID = "baseline"
