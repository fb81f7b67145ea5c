"""When the daemon looks for garbage, and when it gives freed memory back."""

import asyncio
import ctypes
import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress

_FIRST_LIST_SECONDS = 60.0
_TRIM_SECONDS = 10.0


async def manage_memory(synced: Callable[[], Awaitable[None]]) -> None:
    # The first lists make many objects that live on, so searching them for cycles is wasted time.
    gc.disable()
    with suppress(TimeoutError):
        await asyncio.wait_for(synced(), _FIRST_LIST_SECONDS)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    gc.enable()
    # glibc keeps what lists and closed TLS connections (256 KiB each) have freed, so every burst would leave its mark.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(ctypes.c_size_t(0))
