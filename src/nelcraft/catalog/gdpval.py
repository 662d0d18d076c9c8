"""Facts about GDPVal that writing, probing and reading a run all need."""

TASKS = 220
# A run whose only reference has this id is scored as head to head.
BASELINE_ID = "baseline"


def judge_count_problem(count: int) -> str | None:
    return None if count in (1, 3) else "give the panel's three (GPT, Gemini, Claude), or one as the single judge"
