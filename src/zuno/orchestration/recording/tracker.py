"""Following the changes in one tree, and who made them.

A file tool says exactly what it did. Around a command the tree is scanned, and what changed while no command ran is
the user's. Commands that begin or end together share a scan.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from zuno.core.errors import StoreError, ZunoError
from zuno.core.events import FileChange
from zuno.orchestration.recording.doubts import sure_changes
from zuno.store.file_history import Cause
from zuno.system.snapshots.manifest import NO_ENTRY, Entry, Manifest, squashed
from zuno.system.snapshots.objects import Objects

if TYPE_CHECKING:
    from zuno.system.snapshots.following import Follower
    from zuno.system.snapshots.scan import Scanner

RETRY_SECONDS = 600  # after a scan has failed


class Command:
    def __init__(self, session: str, cause: Cause, targets: Collection[bytes]) -> None:
        self.session = session
        self.cause = cause
        self.targets = targets  # the paths that its text says it writes
        self.over = asyncio.Event()
        self.watched = False
        self.unwatched_because = ""
        self.changes: list[FileChange] = []
        self.shared: set[bytes] = set()  # paths that another session's command may have changed instead

    def names(self, path: bytes) -> bool:
        return any(path == target or path.startswith(target + b"/") for target in self.targets)


class Tracker:
    scanner: "Scanner"

    def __init__(self, objects: Objects, manifest: Manifest | None = None) -> None:
        self.objects = objects
        self.manifest = manifest
        self.keeps_copies = True
        self.writers: dict[bytes, dict[str, tuple[float, FileChange]]] = {}  # each session's last change of a path
        self._commands: list[Command] = []
        self._scanning = asyncio.Lock()
        self._next_scan: asyncio.Task[None] | None = None
        self._written: set[bytes] = set()  # by a tool, since the last scan began
        self._replaced: set[str] = set()  # the versions that sessions have written over
        self._expects_commands = False
        self._scanned_at = 0
        self._failure, self._failed_at = "", 0.0

    @cached_property
    def _follower(self) -> "Follower":
        from zuno.system.snapshots.following import Follower

        return Follower(self.scanner)

    def is_alone(self, session: str) -> bool:
        return all(command.session == session for command in self._commands)

    async def wait_for_writers(self, session: str, targets: Collection[bytes], mine: Command | None = None) -> None:
        """Calls that name one file take turns, so that neither writes back what it read before the other's write."""
        earlier = self._commands[: self._commands.index(mine) if mine else None]
        for command in [c for c in earlier if c.session != session and any(path in c.targets for path in targets)]:
            await command.over.wait()

    async def begin(self, command: Command, *, just_scanned: bool = False) -> None:
        """`end` must follow, even if this is cancelled."""
        self._commands.append(command)
        self._expects_commands = True
        await self.wait_for_writers(command.session, command.targets, command)
        if not just_scanned:
            await self.refresh()
        command.watched, command.unwatched_because = not self._failure, self._failure

    async def end(self, command: Command) -> None:
        try:
            if command.watched:
                await self.refresh()
        finally:
            self._commands.remove(command)
            command.over.set()
        command.changes = squashed(command.changes)
        self._note_writer(command.session, [c for c in command.changes if c.path not in command.shared])

    def announce(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        """Just before changes are made that will be given to `record`, which a kill may prevent."""

    async def record(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        """Of changes that are known exactly. Nothing may await between making them and this call."""
        unseen = []
        if (manifest := self.manifest) is not None:
            for change in changes:
                if (last_seen := manifest.get(change.path)) and last_seen.version != change.old:
                    unseen.append(FileChange(change.path, last_seen.version, change.old))
                manifest[change.path] = Entry(change.new)
                self._written.add(change.path)
        self._note_writer(session, changes)
        await self._keep([*self._attribute(unseen), *((cause, change) for change in changes)])

    async def current(self) -> Manifest:
        """The files as they are now. Raises `ZunoError` if they cannot be scanned."""
        self._failed_at = 0.0
        await self.refresh()
        if self._failure or self.manifest is None:
            raise ZunoError(self._failure)
        return {path: entry for path, entry in self.manifest.items() if entry.version}

    async def refresh(self) -> None:
        """Returns after a scan that began after the call."""
        if not self._failed_at or time.monotonic() - self._failed_at > RETRY_SECONDS:
            self._next_scan = self._next_scan or asyncio.create_task(self._scan_in_turn())
            await asyncio.shield(self._next_scan)

    async def look_ahead(self) -> None:
        """Make the first scan, which is the slow one, before a command needs it. Cancel this only in order to close."""
        if self.manifest is None and not self._next_scan:
            self._expects_commands = True
            try:
                await self._scan_in_turn()
            except asyncio.CancelledError:
                self.scanner.is_stopped = True
                raise

    async def close(self) -> None:
        if self._next_scan:
            await asyncio.wait([self._next_scan])
        async with self._scanning:
            if "_follower" in vars(self):
                await self._follower.close()

    async def _keep(self, changes: list[tuple[Cause, FileChange]]) -> None:
        """For a tree whose changes outlast the process."""

    async def _scan_in_turn(self) -> None:
        async with self._scanning:
            self._next_scan = None
            try:
                await self._scan()
                self._failure, self._failed_at = "", 0.0
            except StoreError:
                raise
            except (ZunoError, OSError) as error:
                self._failure, self._failed_at = str(error).encode(errors="replace").decode(), time.monotonic()
                for command in self._commands:
                    if command.watched:
                        command.watched, command.unwatched_because = False, self._failure

    async def _scan(self) -> Manifest:
        """Returns the entries that are new since the last scan. One with no version is of a file that has gone."""
        manifest = self.manifest = self.manifest or {}
        written, self._written, began = self._written, set(), time.time_ns()
        afresh, changes = not any(command.watched for command in self._commands), []
        before, after = await self._follower.look(
            manifest, written, afresh=afresh, copies=self.keeps_copies, watch=self._expects_commands
        )
        dropped: Manifest = {}
        if any(command.watched for command in self._commands):
            if afresh:  # a command began meanwhile, and must not seem to have deleted what is only ignored
                dropped = {
                    path: before[path] for path in before.keys() - after.keys() if not self._follower.lists(path)
                }
            root, since = self.scanner.root, self._scanned_at
            changes = await sure_changes(root, self.objects, before, after | dropped, since, self._replaced)
        self._written |= dropped.keys()
        news = {path: entry for path, entry in after.items() if entry is not before.get(path) or path in written}
        news |= dict.fromkeys(before.keys() - after.keys(), NO_ENTRY)
        for path in news.keys() - self._written:  # what a tool wrote meanwhile is newer
            if news[path].version:
                manifest[path] = news[path]
            else:
                del manifest[path]
        news |= {path: manifest[path] for path in self._written}
        self._scanned_at = began
        await self._keep(self._attribute([change for change in changes if change.path not in self._written]))
        return news

    def _attribute(self, changes: list[FileChange]) -> list[tuple[Cause, FileChange]]:
        running = [command for command in self._commands if command.watched]
        attributed = []
        for change in changes if running else ():
            suspects = [command for command in running if command.names(change.path)] or running
            for command in suspects:
                command.changes.append(change)
                if any(other.session != command.session for other in suspects):
                    command.shared.add(change.path)
            attributed.append((suspects[0].cause, change))
        return attributed

    def _note_writer(self, session: str, changes: Sequence[FileChange]) -> None:
        for change in changes:
            self._replaced.add(change.old)
            writers = self.writers.setdefault(change.path, {})
            earlier = [writers[session][1]] if session in writers else []
            writers[session] = time.time(), (squashed([*earlier, change]) or [change])[-1]
