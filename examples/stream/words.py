"""A generator whose items reach the caller as they are made, as a language model's tokens would.

    hotpin deploy examples/stream/words.py
    hotpin call words 'one word at a time'
"""

import asyncio
from typing import AsyncIterator

import hotpin


@hotpin.function(concurrency=100)
async def words(text: str) -> AsyncIterator[str]:
    for word in text.split():
        await asyncio.sleep(0.1)
        yield word
