"""Output of any size, kept within what a model should be shown."""

import os
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from zuno.core.ids import new_id
from zuno.core.masking import MaskedStream, Masker

MAX_SPILL_BYTES = 32 * 2**20
MAX_FOLDER_BYTES = 512 * 2**20
MAX_SPILL_SECONDS = 7 * 86_400


class OutputLimits(Struct, frozen=True):
    """How much of an output a model is shown, and where and how the whole is saved."""

    folder: Path  # where output over the limits is saved
    max_lines: int = 2000
    max_bytes: int = 51_200
    root: str = ""  # the root session that saves it, whose deletion removes it
    masker: Masker | None = None  # of secrets, before anything is cut or saved
    lasting: bool = False  # what is saved stays as long as its session, however old it is

    def new_file(self) -> Path:
        """Return a path for one more saved output. Its name tells whose it is, even if no result ever cites it."""
        return self.folder / f"{new_id('keep' if self.lasting else 'out')}{_suffix(self.root)}"


def saved_by(names: Collection[str], roots: Collection[str]) -> set[str]:
    """Return those of the file names that `OutputLimits.new_file` made for one of these root sessions."""
    suffixes = set(map(_suffix, roots))
    return {name for name in names if name[name.rfind("-") :] in suffixes}


def _suffix(root: str) -> str:
    return f"-{zlib.crc32(root.encode()):08x}.txt" if root else ".txt"


def clip(text: str, limits: OutputLimits) -> str:
    """Return the text itself if it fits; else its head and tail, the size left out, and the path of the whole."""
    output = BoundedOutput(limits)
    output.write(text.encode(errors="replace"))
    return output.finish()


class BoundedOutput:
    """Collects one stream in flat memory: it holds the two ends, and saves the whole to a file if it is too long."""

    def __init__(self, limits: OutputLimits) -> None:
        self._limits = limits
        self._head = b""
        self._tail = b""
        self.size = 0
        self._newlines = 0
        self._spill: _Spill | None = None
        self._has_masks = False
        self._masking = MaskedStream(limits.masker) if limits.masker else None

    def write(self, data: bytes) -> None:
        self._keep(self._masking.feed(data) if self._masking else data)

    def _keep(self, data: bytes) -> None:
        room = self._limits.max_bytes
        self.size += len(data)
        self._newlines += data.count(b"\n")
        self._has_masks = self._has_masks or b"[secret:" in data
        if self.size > room:
            self._spilled().write(data)
        self._head += data[: room - len(self._head)]
        self._tail = (self._tail + data[-room:])[-room:]

    def fits(self) -> bool:
        """Return whether all that has been kept so far is within the limits."""
        size = max(self.size, len(_as_valid_utf8(self._head)))
        return size <= self._limits.max_bytes and self._head.count(b"\n", 0, -1) < self._limits.max_lines

    def finish(self) -> str:
        """Return the text for the model, which can always be encoded as UTF-8. Nothing may be written after this."""
        if self._masking:
            self._keep(self._masking.finish())
        max_lines = self._limits.max_lines
        max_bytes = self._limits.max_bytes
        head = _as_valid_utf8(self._head)
        if self.fits():
            return head.decode()
        first = _leading(head, max_bytes // 2, max_lines // 2)
        last = _trailing(_as_valid_utf8(self._tail), max_bytes // 2, max_lines // 2)
        shown = [end.decode(errors="ignore") for end in (first, last)]  # a cut may have split a character
        omitted = self.size - sum(len(end.replace("\ufffd", "?").encode()) for end in shown)
        first_line = first.count(b"\n") + 1
        last_line = self._newlines - last.count(b"\n")
        if not self._tail.removesuffix(last).endswith(b"\n"):  # the cut is within a line
            last_line += 1
        place = f"They are in lines {first_line}-{max(first_line, last_line)}."
        notice = f"[{omitted:,} of {self.size:,} bytes omitted. {place} {self.save()}]"
        return "\n".join((shown[0].removesuffix("\n"), notice, shown[1]))

    def save(self) -> str:
        """Save the whole, however short it is, and return the words for where. Nothing may be written after this."""
        caution = "Secrets are masked, so do not make a file from the saved copy. " if self._has_masks else ""
        return caution + self._spilled().close()

    def _spilled(self) -> "_Spill":
        """Return the saved copy, beginning it with the head if there is none yet."""
        if self._spill is None:
            self._spill = _Spill(self._limits.new_file())
            self._spill.write(self._head)
        return self._spill


def _as_valid_utf8(data: bytes) -> bytes:
    return data.decode(errors="replace").encode()


def _leading(data: bytes, max_bytes: int, max_lines: int) -> bytes:
    """Return as many whole lines as fit, or cut within a long line that would leave most of the room unused."""
    data = data[: max(max_bytes, 0)]
    *lines, rest = data.split(b"\n", max_lines)
    ends_at_a_line = len(lines) == max_lines or len(rest) < len(data) // 2
    return data[: len(data) - len(rest)] if ends_at_a_line else data


def _trailing(data: bytes, max_bytes: int, max_lines: int) -> bytes:
    """Return the end of the data, chosen as `_leading` chooses the start."""
    backwards = data.removesuffix(b"\n")[::-1]
    end = _leading(backwards, max_bytes - 1, max_lines)[::-1].removeprefix(b"\n")
    return end + b"\n" if data.endswith(b"\n") else end


class _Spill:
    """The file in which a long output is saved. A full disk costs the saved copy, never the result."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self._file: BinaryIO | None = None
        self._failure: OSError | None = None

    def write(self, data: bytes) -> None:
        room = MAX_SPILL_BYTES - self._size
        self._size += len(data)
        if room <= 0 or self._failure:
            return
        try:
            self._file = self._file or self._create()
            self._file.write(data[:room])
            self._file.flush()
        except OSError as error:
            self._failure = error

    def close(self) -> str:
        """Close the file, and return a sentence that says where the output is, or why it is not saved."""
        if self._file:
            with suppress(OSError):
                self._file.close()
        if self._failure:
            return f"The output could not be saved: {self._failure.strerror}"
        part = "The whole output is" if self._size <= MAX_SPILL_BYTES else f"The first {MAX_SPILL_BYTES:,} bytes are"
        return f"{part} saved in {self._path}"

    def _create(self) -> BinaryIO:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        prune(self._path.parent)
        return open(self._path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))


def prune(folder: Path) -> None:
    """Remove the saved outputs that are too old or too many, except for lasting ones."""
    total = 0
    oldest = time.time() - MAX_SPILL_SECONDS
    names = [name for name in os.listdir(folder) if name.startswith("out_")]
    for name in sorted(names, reverse=True):  # the newest first
        with suppress(OSError):  # another process prunes too
            status = os.stat(f"{folder}/{name}")
            total += status.st_size
            if total > MAX_FOLDER_BYTES or status.st_mtime < oldest:
                os.unlink(f"{folder}/{name}")
