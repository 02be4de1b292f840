"""Settings of the whole process, which the command may choose and a library may not."""

import gc
import os
import sys
from contextlib import suppress

_M_ARENA_MAX = -8  # From glibc's malloc.h.


def tune_memory() -> None:
    # Results are many small objects without cycles, which by default are scanned again and again.
    gc.set_threshold(50_000)
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        # glibc keeps up to eight heaps a core, and each stays as large as its threads once needed.
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
