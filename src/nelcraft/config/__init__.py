"""Launcher configs: YAML with positions, composed, resolved and rendered as the job will."""
