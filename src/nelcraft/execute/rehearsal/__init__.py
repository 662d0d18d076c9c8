"""A config's job on this machine: real evaluator, Gym and Apptainer; scripted policy and judge."""
