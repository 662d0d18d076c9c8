"""The benchmarks beside GDPVal, of which a job leaves only summaries."""
