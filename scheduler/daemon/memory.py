"""Gives freed memory back to the system."""

import asyncio
import ctypes

_TRIM_SECONDS = 10.0


async def release_freed_memory() -> None:
    # glibc keeps what lists and closed TLS connections have freed: 15 to 30 MiB after a burst on 5,000 nodes.
    libc = ctypes.CDLL(None)
    while hasattr(libc, "malloc_trim"):
        await asyncio.sleep(_TRIM_SECONDS)
        libc.malloc_trim(ctypes.c_size_t(0))
