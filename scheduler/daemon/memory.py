"""When the daemon looks for garbage, and when it gives freed memory back."""

import asyncio
import ctypes
import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress

_FIRST_LIST_SECONDS = 60.0
_TRIM_SECONDS = 10.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_BYTES = 32 * 2**20


async def manage_memory(synced: Callable[[], Awaitable[None]]) -> None:
    libc = ctypes.CDLL(None)
    is_glibc = hasattr(libc, "malloc_trim")
    if is_glibc:
        # By default it hands large arrays back to the kernel at once, and the next pod faults their pages in again.
        libc.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)
    # The first lists make many objects that live on, so searching them for cycles is wasted time.
    gc.disable()
    with suppress(TimeoutError):
        await asyncio.wait_for(synced(), _FIRST_LIST_SECONDS)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    gc.enable()
    # glibc keeps what lists and closed TLS connections (256 KiB each) have freed, so every burst would leave its mark.
    while is_glibc:
        await asyncio.sleep(_TRIM_SECONDS)
        libc.malloc_trim(ctypes.c_size_t(0))
