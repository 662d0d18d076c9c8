"""lm-evaluation-harness as a source. It writes the prompts and grades the replies, and the runner does the asking."""
