"""What a job changed in its parent's files, as a count of lines for each file and, if it is small, as a diff."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, structs

from zuno.agents.known_secrets import KnownSecrets
from zuno.changes.snapshots.manifest import shown, squashed
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.core.env_files import is_env_file
from zuno.core.events import FileChange
from zuno.store.sessions import Session
from zuno.system.git import git
from zuno.tools.files.diff import unified
from zuno.tools.workspace import Workspace

MAX_FILES = 200
MAX_FILE_BYTES = 1_000_000
MAX_DIFF_CHARS = 8000

Written = list[tuple[str, FileChange]]  # each change with the session that made it, oldest first


class Diff(Struct, frozen=True):
    """A job's changes as its report shows them. Files are named from the workspace's root."""

    counts: dict[str, tuple[int, int]] = {}  # of the lines that were added and removed
    hunks: dict[str, list[str]] = {}  # the lines of the diff, for the files whose content is shown
    deleted: tuple[str, ...] = ()
    outdated: tuple[str, ...] = ()  # files that are no longer as the job left them


class _TextChange(Struct, frozen=True):
    """The content of a text file before and after a change."""

    path: str
    before: bytes
    after: bytes

    def hunks(self) -> list[str]:
        """Return the lines of its diff, without the header."""
        _, start, rest = unified("", "", self.before, self.after).partition("\n@@")
        return (start + rest).split("\n")[1:-1]


class Diffs:
    """Follows the changes that are made while a job runs, and turns the job's own into a `Diff`."""

    def __init__(
        self, tracking: ChangeTracking, workspace_of: Callable[[Session], Workspace], secrets: KnownSecrets
    ) -> None:
        self._tracking = tracking
        self._workspace_of = workspace_of
        self._secrets = secrets

    def mask(self, remarks: str) -> str:
        """Return the host's words on a job's changes with their secrets masked. A file's name may hold one."""
        return self._secrets.masker().mask(remarks)

    @contextmanager
    def following(self) -> Iterator[Written]:
        """Collect the changes in the trees that are open now. An isolated child's arrive when they are merged."""
        written: Written = []
        trackers = [self._tracking.project, *self._tracking.trackers.values()]

        def listener(session: str, change: FileChange) -> None:
            written.append((session, change))

        for tracker in trackers:
            tracker.listeners.append(listener)
        try:
            yield written
        finally:
            for tracker in trackers:
                tracker.listeners.remove(listener)

    async def of(self, child: Session, written: Written, *, with_content: bool) -> Diff:
        """Return what a child and its descendants changed, as far as its parent may read that."""
        sessions = self._tracking.store.sessions
        own = {session.id for session in sessions.subtree(child.id)} if written else set()
        changes = squashed(change for writer, change in written if writer in own)
        if not changes or len({change.path for change in changes}) > MAX_FILES:
            return Diff()
        assert child.parent
        workspace = self._workspace_of(sessions.get(child.parent))
        texts = await self._texts([change for change in changes if _is_readable(change, workspace)])
        last_changes = {shown(change.path): change for change in changes}
        deleted = tuple(path for path, change in last_changes.items() if not change.new)
        outdated = await asyncio.to_thread(_outdated, texts, workspace.sandbox_policy.root)

        hunks = await asyncio.to_thread(_hunks_by_file, texts)
        counts = {path: _count(lines) for path, lines in hunks.items() if lines}
        summary = Diff(counts, deleted=deleted, outdated=outdated)
        if not (with_content and counts):
            return summary
        ignored = await _ignored(workspace, list(counts))
        public = [path for path in counts if path not in ignored]
        if sum(len(line) + 1 for path in public for line in hunks[path]) > MAX_DIFF_CHARS:
            return summary
        masked = [_masked(text, workspace) for text in texts if text.path in public]
        return structs.replace(summary, hunks=_hunks_by_file(masked))

    async def patch(self, reader: Session, changes: Sequence[FileChange]) -> str:
        """Return changes as a masked diff. Files that are no text, or that `reader` may not read, are only named."""
        workspace = self._workspace_of(reader)
        texts = await self._texts([change for change in changes if _is_readable(change, workspace)])
        ignored = await _ignored(workspace, [text.path for text in texts]) if texts else set()
        masked = [_masked(text, workspace) for text in texts if text.path not in ignored]
        hunks = await asyncio.to_thread(_hunks_by_file, masked)
        lines = []
        for path, change in {shown(change.path): change for change in changes}.items():
            lines += [f"=== {path}{'' if change.new else ' (deleted)'}", *hunks.get(path, ["(not shown)"])]
        return self.mask("\n".join(lines))

    async def _texts(self, changes: Sequence[FileChange]) -> list[_TextChange]:
        """Return the content of the changes, without the files that are binary, large or not kept."""
        contents = await self._tracking.blobs.read(version for one in changes for version in (one.old, one.new))
        texts = {version: data for version, data in contents.items() if _is_small_text(data)} | {"": b""}
        unknown = {change.path for change in changes if change.old not in texts or change.new not in texts}
        return [
            _TextChange(shown(change.path), texts[change.old], texts[change.new])
            for change in changes
            if change.path not in unknown
        ]


def _is_small_text(data: bytes) -> bool:
    return len(data) <= MAX_FILE_BYTES and b"\0" not in data


def _outdated(texts: Sequence[_TextChange], root: Path) -> tuple[str, ...]:
    """Return the files whose content someone has changed since the job last did, be it an agent or the user."""
    left = {text.path: text.after for text in texts}
    return tuple(path for path, content in left.items() if _differs(root / path, content))


def _differs(path: Path, content: bytes) -> bool:
    """Return whether a file holds anything else. A missing one counts as empty, and a link is not followed."""
    if path.is_symlink():
        return False
    if not path.is_file():
        return bool(content)
    return path.stat().st_size != len(content) or path.read_bytes() != content


def _is_readable(change: FileChange, workspace: Workspace) -> bool:
    """Return whether the rules let the content of a changed file be shown unasked."""
    path = os.path.join(workspace.sandbox_policy.root, os.fsdecode(change.path))
    return workspace.read_action(path) == "allow" and not is_env_file(os.path.basename(path))


async def _ignored(workspace: Workspace, paths: Sequence[str]) -> set[str]:
    """Return those of the paths that Git ignores, since such files are often private."""
    asked = os.fsencode("\0".join(f"./{path}" for path in paths))
    answer = await git(workspace.sandbox_policy.root, "check-ignore", "-z", "--stdin", stdin=asked, reads_no_files=True)
    return {path.removeprefix("./") for path in os.fsdecode(answer.stdout).split("\0")}


def _masked(text: _TextChange, workspace: Workspace) -> _TextChange:
    """Mask both versions whole: a hunk may hold too little of a secret to recognise it."""
    masker = workspace.limits.masker
    assert masker
    before, after = (masker.mask(data.decode(errors="replace")).encode() for data in (text.before, text.after))
    return _TextChange(text.path, before, after)


def _hunks_by_file(texts: Sequence[_TextChange]) -> dict[str, list[str]]:
    """Return the lines of each file's diff. A file has several changes if someone else's came between them."""
    hunks: dict[str, list[str]] = {}
    for text in texts:
        hunks.setdefault(text.path, []).extend(text.hunks())
    return hunks


def _count(lines: Sequence[str]) -> tuple[int, int]:
    signs = [line[0] for line in lines]
    return signs.count("+"), signs.count("-")
