"""NeMo Gym's rollouts."""
