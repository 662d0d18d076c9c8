"""A model under test, the flags with which an engine serves it, and its server on this machine."""
