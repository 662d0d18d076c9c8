"""The command line. A function such as `diff_command` imports what its command needs, and so no other pays for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def without_numpys_threads() -> Iterator[None]:
    """On import, numpy starts a thread for each core. nelcraft needs none, and a login node may forbid so many.

    The variable is taken back, since the servers that nelcraft starts do need them.
    """
    is_ours = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_BLAS_THREADS]
