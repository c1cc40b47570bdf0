"""Tells whether a change to a protected path is a command's own work, from its journal and from Git's history."""

import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from zuno.system.git import git
from zuno.system.process import Journal
from zuno.system.sandbox_policy import within
from zuno.system.spawner import journal_format as kinds


def was_written(journal: Journal | None, paths: Collection[str]) -> bool | None:
    """Return whether anything in the sandbox wrote one of these paths, or None if the journal cannot tell."""
    if not journal or journal.descriptor is None:
        return None
    root = os.fsdecode(journal.root).rstrip("/") + "/"
    if not all(path.startswith(root) and kinds.is_traced(os.fsencode(path.removeprefix(root))) for path in paths):
        return None
    try:
        data = os.pread(journal.descriptor, os.fstat(journal.descriptor).st_size, 0)
    except OSError:
        return None
    records = [line.split(b" ", 6) for line in data.split(b"\0")[:-1]]
    if not records or records[0][0] != kinds.TRACED:
        return None
    if any(len(record) != 7 or record[0] == kinds.GAP for record in records):
        return None
    touched = {root + os.fsdecode(record[6]) for record in records[1:]}
    moved = [root + os.fsdecode(record[6]) for record in records if record[0] in (kinds.MOVE_FROM, kinds.MOVE_TO)]
    return any(path in touched or any(within(path, folder) for folder in moved) for path in paths)


async def known_commits(root: Path) -> list[str]:
    """Return the commits to which the repository's branches, tags, stash and `HEAD` now point."""
    listed = await git(root, "rev-parse", "--all", "HEAD")
    return [line for line in listed.stdout.decode().split() if line != "HEAD"]


async def are_committed(root: Path, commits: Sequence[str], folder: str, contents: Iterable[bytes]) -> bool:
    """Return whether the history of these commits, or of a remote's branch, has each content in such a folder."""
    places = (os.path.basename(folder), os.path.relpath(folder, root) if within(folder, str(root)) else "")
    options = ("--stdin", "--remotes", "--root", "--raw", "--no-abbrev", "--no-renames", "--format=")
    listed = await git(
        root,
        *("log", *options, "--diff-merges=first-parent", "--full-history", "--", *filter(None, places)),
        env={"GIT_LITERAL_PATHSPECS": "1"},
        stdin="".join(f"{commit}\n" for commit in commits).encode(),
        reads_no_files=True,
    )
    blobs = {line.split()[3].decode() for line in listed.stdout.split(b"\n") if line.startswith(b":")}
    return all(not blobs.isdisjoint(_blob_names(content)) for content in contents)


def _blob_names(content: bytes) -> list[str]:
    """Return the names that Git could give to a file's content, in either object format and with either line end."""
    blobs = (b"blob %d\0%s" % (len(text), text) for text in (content, content.replace(b"\r\n", b"\n")))
    return [hashlib.new(algorithm, blob).hexdigest() for blob in blobs for algorithm in ("sha1", "sha256")]
