"""NeMo Gym as a source of tasks, agents and graders. All but `roles` runs only in Gym's own environment."""
