"""What the launcher and the evaluator write around any harness: job folders, configs, summaries and logs."""
