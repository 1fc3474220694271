"""Giving freed memory back to the system."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """glibc keeps what is freed in the middle of its heap, such as the 50 MB that loading the tokenizers leaves."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
