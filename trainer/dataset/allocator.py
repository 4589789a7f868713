"""A setting of the C library's memory allocator, for work on many arrays of a few megabytes."""

import numpy as np

_LARGEST_THRESHOLD = 31 << 20  # bytes; glibc ignores a block of over 32 MiB


def reuse_freed_memory() -> None:
    """Makes glibc keep freed arrays for the next ones. It has no effect on other C libraries.

    By default it returns them to the system, and the page faults of taking them back cost a tenth
    of a replay or a training. It raises its thresholds to the size of the largest block that has
    been freed (see M_MMAP_THRESHOLD in `man mallopt`), so one such block is made and dropped.
    """
    np.empty(_LARGEST_THRESHOLD, np.uint8)
