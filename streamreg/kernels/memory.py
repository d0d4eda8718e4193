"""The C library's heap."""

import ctypes
import platform


def release_free_memory() -> None:
    """Hand freed memory back to the system. glibc would keep it to itself."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
