"""Asking the terminal for its background colour, before the application takes it over."""

import os
import re
import select
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

# Few terminals ignore the first question, and none the second, so its answer says that no more will come.
_QUESTIONS = b"\x1b]11;?\x1b\\\x1b[c"
_COLOUR = rb"\x1b\]11;rgba?:(\w\w)\w*/(\w\w)\w*/(\w\w)[\w/]*(?:\x07|\x1b\\)"
_ATTRIBUTES = rb"\x1b\[\?[\d;]*c"


class Terminal(Struct):
    background: str | None = None  # as #rrggbb
    typed: str = ""  # by the user, meanwhile


@contextmanager
def probing() -> Iterator[Terminal]:
    """The result is filled in when the block ends."""
    terminal, heard = Terminal(), b""
    with _unechoed():
        os.write(1, _QUESTIONS)
        deadline = time.monotonic() + (1.5 if "SSH_CONNECTION" in os.environ else 0.2)
        yield terminal
        while not re.search(_ATTRIBUTES, heard) and select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (data := os.read(0, 4096)):
                break
            heard += data
    if colour := re.search(_COLOUR, heard):
        terminal.background = "#" + b"".join(colour.groups()).decode()
    terminal.typed = re.sub(rb"\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[[0-?]*[@-~]", b"", heard).decode(errors="ignore")


@contextmanager
def _unechoed() -> Iterator[None]:
    try:
        before, quiet = termios.tcgetattr(0), termios.tcgetattr(0)
        quiet[3] &= ~(termios.ECHO | termios.ICANON)
        termios.tcsetattr(0, termios.TCSANOW, quiet)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSANOW, before)
    except termios.error as error:  # the terminal has closed
        raise OSError(*error.args) from None
