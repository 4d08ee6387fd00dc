"""A subscription, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec

from stream.broadcast import Subscription, json_lines

_RECORDS_PER_WRITE = 1000
_POLL_S = 0.02
_KEEP_ALIVE_S = 10.0


async def server_sent_events(
    subscription: Subscription, *, resumed: bool, limit: int | None
) -> AsyncIterator[bytes]:
    """Yield each record as a message, and a `missed` event where there is a gap.

    The id makes a browser say so when it reconnects. Nothing is kept for a subscriber who is away,
    so one that has `resumed` is told of a gap of unknown size.
    """
    yield b"retry: 1000\nid: live\n\n" + (_missed(None) if resumed else b"")
    left, written_s = limit or 2**63, time.monotonic()
    while left and not subscription.ended:
        missed, records = subscription.take(min(left, _RECORDS_PER_WRITE))
        if len(records):
            lines = await asyncio.to_thread(json_lines, records)
            left -= len(lines)
            text = (_missed(missed) if missed else b"") + b"".join(
                map(b"data: %b\n\n".__mod__, lines)
            )
        elif time.monotonic() > written_s + _KEEP_ALIVE_S:
            text = b": waiting\n\n"
        else:
            await asyncio.sleep(_POLL_S)
            continue
        written_s = time.monotonic()
        yield text


def _missed(count: int | None) -> bytes:
    return b"event: missed\ndata: %b\n\n" % msgspec.json.encode({"missed": count})
