"""Where a study's jobs run: this machine or Slurm, behind one interface."""
