"""Waiting for what happens in the background."""

import asyncio


async def eventually(condition):
    """The first true result of `condition`, which may be a coroutine function."""
    async with asyncio.timeout(30):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)
