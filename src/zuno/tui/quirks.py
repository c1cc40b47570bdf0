"""Where Textual's defaults do not suit Zuno."""

import asyncio
import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from encodings import utf_8
from typing import IO, Any

from textual import events, screen
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual._xterm_parser import XTermParser
from textual.driver import Driver
from textual.drivers import linux_driver
from textual.keys import Keys
from textual.message import Message

PASTE_GAP = 0.1  # seconds between the pieces of one paste, at most


class _Parser(XTermParser):
    """Where a terminal does not mark a paste, it is known by its speed: nobody types several lines at once."""

    _pasting_until = 0.0

    def feed(self, data: str) -> Iterable[Message]:
        messages = list(super().feed(data))  # none inside a paste that is marked
        is_text = messages and not re.search(r"[\x00-\x08\x0b-\x0c\x0e-\x1f\x7f]", data)
        if not is_text or not all(isinstance(message, events.Key) for message in messages):
            return messages
        if time.monotonic() < self._pasting_until or re.search(r"[\r\n]", data.strip("\r\n")):
            self._pasting_until = time.monotonic() + PASTE_GAP
            return [events.Paste(data)]
        return messages


class _Decoder(utf_8.IncrementalDecoder):
    def __init__(self) -> None:
        super().__init__("replace")  # or one byte that is not UTF-8 would end the application

    def decode(self, data: Any, final: bool = False) -> str:
        if not data:
            raise EOFError
        return super().decode(data, final)


class _Output:
    """Textual would wait for ever for its writer, if that met a terminal that has closed."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self.fileno = file, file.fileno

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


class TerminalDriver(linux_driver.LinuxDriver):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._file = _Output(self._file)  # type: ignore[assignment,arg-type]

    def run_input_thread(self) -> None:
        try:
            super().run_input_thread()
        except (OSError, EOFError):  # the terminal has closed, and not every shell passes that on
            os.kill(os.getpid(), signal.SIGTERM)


linux_driver.XTermParser = _Parser  # type: ignore[attr-defined]
linux_driver.getincrementaldecoder = lambda name: _Decoder  # type: ignore[attr-defined,assignment]
# Most terminals send Alt+Enter as Escape and Enter, which would otherwise be read as Enter, and send the draft.
ANSI_SEQUENCES_KEYS["\x1b\r"] = (Keys.ControlJ,)  # type: ignore[index]
# Zuno paces its own frames, so a key's echo need not wait for the next sixtieth of a second.
screen.UPDATE_PERIOD = 0.002  # type: ignore[misc]


def adjust(driver: Driver | None) -> None:
    # From Python 3.12 on, Textual has tasks start eagerly. The engine's must wait until their creator yields.
    asyncio.get_running_loop().set_task_factory(None)
    # Of the kitty keyboard protocol, only telling keys apart is needed. With the rest, an input method's phrase comes
    # as one escape sequence, longer than Textual reads.
    if driver:
        driver.write("\x1b[=1;1u")
