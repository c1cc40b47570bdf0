"""A scrolling log, and below it, on a terminal, one live row for each agent at work."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TextIO

from zuno.core.display import duration, escape_controls

Tone = Literal["plain", "quiet", "success", "warning", "error"]
_COLOURS = {"plain": "0", "quiet": "2", "success": "32", "warning": "33", "error": "31"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
FRAME = 0.1  # seconds between redraws
NAME_WIDTH = 14


class Board:
    """Owns the live rows at the foot of a stream, and the timer that redraws them. `TextView` writes through it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self._live and not os.environ.get("NO_COLOR")
        self._rows: dict[str, tuple[str, float]] = {}  # name -> (action, since)
        self._width = NAME_WIDTH
        self._drawn = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_live(self) -> bool:
        """Whether the stream is a terminal, on which rows are drawn."""
        return self._live

    def log(self, name: str, text: str, tone: Tone = "plain") -> None:
        """Add a line to the log, under an agent's name."""
        body = escape_controls(text).replace("\n", "\n" + " " * (self._width + 1))
        label = self._paint(escape_controls(name).ljust(self._width), "1")
        with self.lifted():
            self._put(f"{label} {self._paint(body, _COLOURS[tone])}\n")

    def write(self, text: str) -> None:
        """Add text to the log, under no name."""
        with self.lifted():
            self._put(escape_controls(text) + "\n")

    def status(self, name: str, action: str | None, *, keeps_time: bool = False) -> None:
        """Set what an agent's live row says it is doing, or with None remove the row. Its clock starts anew."""
        self._width = max(self._width, len(name) + 2)
        if action is None:
            self._rows.pop(name, None)
        elif keeps_time and name in self._rows:
            self._rows[name] = (action, self._rows[name][1])
        elif self._rows.get(name, ("",))[0] != action:
            self._rows[name] = (action, time.monotonic())
        if self._live and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FRAME, self._tick)

    def close(self) -> None:
        """Stop drawing the live rows."""
        self._rows.clear()
        if self._timer:
            self._timer.cancel()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Take the live rows off the screen while something else is written."""
        if self._drawn:
            self._put(f"\x1b[{self._drawn}F\x1b[J")
            self._drawn = 0
        yield
        if self._live and self._rows:
            self._draw()

    def _tick(self) -> None:
        with self.lifted():
            self._timer = asyncio.get_running_loop().call_later(FRAME, self._tick) if self._rows else None

    def _draw(self) -> None:
        now = time.monotonic()
        spinner = self._paint(_SPINNER[int(now / FRAME) % len(_SPINNER)], "36")
        columns = lines = 0
        with suppress(OSError):
            columns, lines = os.get_terminal_size(self._stream.fileno())
        rows = []
        for name, (action, since) in self._rows.items():
            doing = f"{duration(now - since):>6}  {escape_controls(action)}"
            # A terminal would put a long row's last character in its last column, and so make up a figure.
            if 0 < (space := columns - self._width - 1) < len(doing):
                doing = f"{doing[: space - 1]}…"
            rows.append(f"{spinner} {escape_controls(name).ljust(self._width - 2)} {self._paint(doing, '2')}")
        room = max((lines or 24) // 2, 2)
        rows = rows if len(rows) <= room else [*rows[: room - 1], f"  and {len(rows) - room + 1} more"]
        self._put("\x1b[?7l" + "".join(f"{row}\n" for row in rows) + "\x1b[?7h")  # unwrapped, so a row is one line
        self._drawn = len(rows)

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._coloured else text

    def _put(self, text: str) -> None:
        with suppress(OSError):  # the work goes on when nobody watches
            self._stream.write(text)
            self._stream.flush()
