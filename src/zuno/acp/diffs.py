"""Unified diffs as the protocol wants them: an old and a new text, here for each hunk."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from zuno.acp import wire


def hunks(diff: str, cwd: Path, paths: Sequence[str]) -> Iterator[tuple[wire.Diff, int]]:
    """Each with its first line in the new file. `paths` tell which of the diff's names are not below `cwd`."""
    for section in re.split(r"^diff --git .*\n", diff, flags=re.MULTILINE)[1:]:
        head, *pieces = re.split(r"^@@ -\d+,\d+ \+(\d+),\d+ @@\n", section, flags=re.MULTILINE)
        if not (names := re.search(r"^--- (.*)\n\+\+\+ (.*)\n", head, re.MULTILINE)):
            continue
        path = _path(names[1] if names[2] == "/dev/null" else names[2], cwd, paths)
        for start, body in zip(pieces[::2], pieces[1::2], strict=True):
            old = None if names[1] == "/dev/null" else _side(body, "-")
            yield wire.Diff(path=path, old_text=old, new_text=_side(body, "+")), int(start)


def _side(body: str, sign: str) -> str:
    lines = re.findall(rf"^[ {sign}](.*)\n(\\ No newline)?", body, re.MULTILINE)
    return "".join(line if unended else f"{line}\n" for line, unended in lines)


def _path(written: str, cwd: Path, paths: Sequence[str]) -> str:
    if written.startswith('"'):
        written = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), written[1:-1])
    below = str(cwd / (name := written[2:]))
    return below if below in paths else next((path for path in paths if path.endswith(f"/{name}")), below)
