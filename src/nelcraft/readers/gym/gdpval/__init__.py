"""What only GDPVal has: its judges, their votes and its deliverables."""
