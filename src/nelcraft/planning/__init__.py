"""From the user's choices to a job for the runner. Where the job runs, and from what config, is settled elsewhere."""
