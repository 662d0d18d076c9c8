"""The error that users are meant to see, and the exit codes."""

from enum import IntEnum


class NelcraftError(Exception):
    """Wrong usage, unreadable input or a missing prerequisite. The message names the cause and the next step."""


class NelcraftWarning(UserWarning):
    """Something that the user should fix, but that does not change the result."""


class ExitCode(IntEnum):
    FINE = 0
    PROBLEM = 1
    USAGE = 2
    UNDECIDED = 3
