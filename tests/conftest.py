import signal

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Started in a shell's background, pytest and its children would ignore the Ctrl-C that some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
