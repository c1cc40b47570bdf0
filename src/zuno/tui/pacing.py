"""When to draw."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FASTEST_FRAME = 0.05


class Pacer:
    def __init__(self, draw: Callable[[], object]) -> None:
        self._draw = draw
        self._next: asyncio.TimerHandle | None = None
        self._rest_until = 0.0

    def schedule(self, delay: float) -> None:
        """Of several wishes, only the soonest counts."""
        loop, delay = asyncio.get_running_loop(), max(delay, self._rest_until - time.monotonic())
        if self._next and self._next.when() <= loop.time() + delay + 0.001:
            return
        if self._next:
            self._next.cancel()
        self._next = loop.call_later(delay, self._tick)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """A slow one is followed by a longer rest, so that keys come first."""
        began = time.monotonic()
        yield
        self._rest_until = time.monotonic() + max(FASTEST_FRAME, 2 * (time.monotonic() - began))

    def _tick(self) -> None:
        self._next = None
        self._draw()
