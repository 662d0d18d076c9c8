"""Running a config's job on this machine with the real evaluator and Gym, and a scripted model and judge."""
