"""The tracker of the user's own files, whose changes go on record so that they can be undone, even after a crash."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from zuno.config.settings import Settings
from zuno.core.errors import StoreError, ZunoError
from zuno.core.events import FileChange
from zuno.orchestration.recording.doubts import sure_changes
from zuno.orchestration.recording.intents import Intent, Intents
from zuno.orchestration.recording.tracker import Command, Tracker
from zuno.orchestration.trees import project_folder
from zuno.store.file_history import Cause, FileHistory
from zuno.store.store import Store
from zuno.system.confinement import Confinement, within
from zuno.system.files import remove_spares
from zuno.system.snapshots import manifest, pruning
from zuno.system.snapshots.objects import UNKNOWN, Objects

if TYPE_CHECKING:
    from zuno.system.snapshots.scan import Scanner

GAP = b""  # the path of a change that says, as its new version, why the record is incomplete
HEARTBEAT = 0.2
MANY_AMENDMENTS = 1000


class ProjectTracker(Tracker):
    def __init__(self, settings: Settings, store: Store, objects: Objects) -> None:
        super().__init__(objects)
        self.keeps_copies = self._undoable = settings.config.snapshot
        self._paths = settings.paths
        self._store = store
        self._history = FileHistory(store)
        self._intents = Intents(project_folder(settings.paths, "writes"), store.owners)
        self._rows: dict[Command, int] = {}
        self._amendments: int | None = None  # to the saved manifest, if there is one
        self._heartbeat: asyncio.Task[None] | None = None

    @cached_property
    def scanner(self) -> "Scanner":  # type: ignore[override]
        from zuno.system.snapshots.scan import Scanner

        paths, root = self._paths, str(self._paths.worktree)
        if within(str(paths.home.resolve()), root):
            raise ZunoError(f"{root} holds the whole home folder")
        own = (path.resolve() for path in (paths.data, paths.config, paths.cache, paths.database) if path)
        private = Confinement(root=paths.worktree, home=paths.home, unreadable=tuple(own)).hidden
        excluded = [os.fsencode(os.path.relpath(path, root)) for path in private if within(path, root)]
        return Scanner(paths.worktree, self.objects, borrows=True, excluded=excluded)

    async def begin(self, command: Command, *, just_scanned: bool = False) -> None:
        await super().begin(command, just_scanned=just_scanned)
        if self._undoable and command.watched:
            async with self._store.transaction():
                self._rows[command] = self._history.begin_command(command.cause, self._store.owners.enlist())
            self._beat()
            if not self._heartbeat or self._heartbeat.done():
                self._heartbeat = asyncio.create_task(self._beat_while_commands_run())

    async def end(self, command: Command) -> None:
        try:
            await super().end(command)
            if command.unwatched_because:
                await self._keep([(command.cause, FileChange(GAP, "", command.unwatched_because))])
        except StoreError:
            if command in self._rows:
                self._store.owe(partial(self._history.end_command, self._rows.pop(command)))
            raise
        if command in self._rows:
            await self._store.insist(partial(self._history.end_command, self._rows.pop(command)))

    def announce(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        self._intents.note(session, Intent(cause, changes))

    async def record(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        await super().record(session, cause, changes)
        self._intents.withdraw(session)

    async def recover(self) -> None:
        """Put on record what the writes and the commands of a dead process changed while it lived."""
        for intent, began in self._intents.abandoned():
            await self._recover_writes(intent, began)
        for number, owner, cause in self._history.running_commands(str(self._paths.worktree)):
            if not self._store.owners.alive(owner):
                changes, died = await self._left_behind(self._manifest_of(owner))
                async with self._store.transaction():
                    if self._history.end_command(number):
                        self._add_unrecorded(cause, changes, died)

    async def close(self) -> None:
        await super().close()
        self._intents.close()
        if self._heartbeat:
            self._heartbeat.cancel()
        folder = self.objects.folder
        with suppress(OSError):
            if self._amendments is not None and not self._rows:
                self._manifest_of(self._store.owners.me).rename(folder / "manifest")
            if pruning.is_due(folder):
                await asyncio.to_thread(pruning.prune, folder, project_folder(self._paths, "worktrees"))

    async def _scan(self) -> manifest.Manifest:
        if self.manifest is None:
            await self.recover()
            self.manifest = manifest.load(self.objects.folder / "manifest")  # it only spares reading the files again
        amendments, self._amendments = self._amendments, None  # after a failure, it is saved whole
        news, files = await super()._scan(), self.manifest or {}
        if self._undoable:
            saved = self._manifest_of(self._store.owners.me)
            if amendments is None or amendments + len(news) > len(files) + MANY_AMENDMENTS or not saved.exists():
                self.objects.create()
                await asyncio.to_thread(manifest.save, saved, dict(files))
                self._amendments = 0
            else:
                if news:
                    manifest.amend(saved, news)
                self._amendments = amendments + len(news)
        return news

    async def _keep(self, changes: list[tuple[Cause, FileChange]]) -> None:
        def add() -> None:
            for cause, pairs in groupby(changes, key=lambda pair: pair[0]):
                self._history.add(cause, (change for _, change in pairs))

        if not (self._undoable and changes):
            return
        try:
            await self._store.insist(add)
        finally:
            with suppress(ZunoError, OSError):  # undo says so if a copy is missing
                await self.objects.secure(v for _, c in changes if c.path != GAP for v in (c.old, c.new))

    async def _recover_writes(self, intent: Intent, began: float) -> None:
        root = self._paths.worktree
        remove_spares(root / os.fsdecode(change.path) for change in intent.changes)
        if self._undoable:
            made = intent.outcome(root, self.objects, began)
            async with self._store.transaction():
                if self._store.sessions.subtree(intent.cause.root):  # unless it has been deleted since
                    self._add_unrecorded(intent.cause, made, began)
            with suppress(ZunoError, OSError):
                await self.objects.secure(version for change in made for version in (change.old, change.new))

    def _add_unrecorded(self, cause: Cause, changes: list[FileChange], at: float | None) -> None:
        recorded = {change.path: change.new for change in self._history.changes(cause.root)}
        if changes := [change for change in changes if recorded.get(change.path) != change.new or change.path == GAP]:
            self._history.add(cause, changes, at)

    async def _left_behind(self, saved: Path) -> tuple[list[FileChange], float | None]:
        try:
            if (before := manifest.load(saved)) is None:
                raise ZunoError("its snapshot is missing")
            died, after = saved.stat().st_mtime + 2 * HEARTBEAT, await self.scanner.scan(before)
            since = max((entry.stamp[3] for entry in before.values() if entry.stamp), default=0)
            changes = await sure_changes(self._paths.worktree, self.objects, before, after, since)
            await self.objects.secure(version for change in changes for version in (change.old, change.new))
            root = bytes(self._paths.worktree) + b"/"
            later = {c.path for c in changes if c.new and os.lstat(root + c.path).st_ctime > died}
        except (ZunoError, OSError) as error:
            return [FileChange(GAP, "", f"Zuno stopped while a command ran, and {error}")], None
        return [FileChange(c.path, UNKNOWN, c.new) if c.path in later else c for c in changes], died

    def _manifest_of(self, owner: str) -> Path:
        """The files as that process last saw them. Its time is when a command of the process was last known to run."""
        return self.objects.folder / f"manifest-{owner}"

    def _beat(self) -> None:
        with suppress(OSError):
            os.utime(self._manifest_of(self._store.owners.me))

    async def _beat_while_commands_run(self) -> None:
        while self._rows:
            await asyncio.sleep(HEARTBEAT)
            self._beat()
