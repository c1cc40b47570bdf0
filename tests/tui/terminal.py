"""Zuno as a process on a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import termios
import time

_CODES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


class Terminal:
    def __init__(self, project, *arguments, size=(100, 30), background="0000/0000/0000"):
        self._fd, inner = os.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        project.env = {"TERM": "xterm-256color", "COLORTERM": "truecolor", **project.env}
        self.process = project.start(*arguments, stdin=inner, stdout=inner, stderr=inner)
        os.close(inner)
        self.output = b""
        self._answer = f"\x1b]11;rgb:{background}\x1b\\\x1b[?62c"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.close()

    def close(self):
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    @property
    def modes(self):
        return termios.tcgetattr(self._fd)[3]

    def type(self, text):
        os.write(self._fd, text if isinstance(text, bytes) else text.encode())

    def read(self, seconds):
        if not select.select([self._fd], [], [], seconds)[0]:
            return b""
        try:
            data = os.read(self._fd, 1 << 16)
        except OSError:  # the process has ended
            return b""
        self.output += data
        if b"\x1b[c" in data:
            self.type(self._answer)
        return data

    def expect(self, text, since=0):
        deadline = time.monotonic() + 30
        while text.encode() not in _CODES.sub(b"", self.output[since:]):
            assert time.monotonic() < deadline, _CODES.sub(b"", self.output)[-3000:].decode(errors="replace")
            self.read(0.05)
