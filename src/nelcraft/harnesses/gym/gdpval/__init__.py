"""What only GDPVal has: its judges, their votes, its stages and its deliverables."""
