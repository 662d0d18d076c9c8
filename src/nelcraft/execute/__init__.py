"""Everything that starts a process or reaches a host: launcher, ssh, probes, rehearsal."""
