"""Undo, redo, rewind and diff, over the record of what each turn changed."""

import os
from bisect import bisect_right
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec import Struct, structs

from zuno.core.errors import ConfigError, ZunoError
from zuno.core.events import FileChange, TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage, UserMessage, is_prompt
from zuno.host.file_diff import diff_of
from zuno.host.host import Host
from zuno.integrations.background.commands import unrecorded_writers
from zuno.orchestration.recording.causes import last_turn
from zuno.orchestration.recording.project import GAP
from zuno.orchestration.reports import settle_orphans
from zuno.store.file_history import FileHistory
from zuno.store.sessions import Session
from zuno.system.files import remove_spares
from zuno.system.snapshots.manifest import inverted, listing, shown, squashed
from zuno.system.snapshots.merge import Merge, Merged


class Restoration(Struct, frozen=True):
    message: str  # one line for the user
    restored: tuple[str, ...] = ()  # paths from the project's root
    left: dict[str, str] = {}  # path -> why it was left as it is
    session: Session | None = None  # after a rewind, the one to go on in


class Undo:
    """Given a child, each method acts on its root. `ZunoError` is raised while the session works."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = host.store
        self._history = FileHistory(host.store)
        self._trees = host.team.trees

    async def undo(self, session_id: str) -> Restoration:
        """Take back the changes of the last turn that has not been undone."""
        async with self._idle(session_id) as root:
            turn, latest = self._history.last_turn(root), last_turn(self._store, root)
            if not turn:
                return Restoration(self._nothing("undo") + self._unseen(root, 0))
            if latest > turn and all(undoing.turn < latest for undoing in self._history.undoings(root)):
                async with self._store.transaction():
                    self._history.undo(root, [], latest)
                unseen = self._unseen(root, latest)
                message = f"The last turn changed no files{' itself' * bool(unseen)}.{unseen}"
                return Restoration(f"{message} Undo again to take back the one before that did.")
            return await self._take_back(root, self._history.changes(root, turn=turn), turn)

    async def redo(self, session_id: str) -> Restoration:
        """Bring back what the last undo or rewind took away."""
        async with self._idle(session_id) as root:
            if not (undoings := self._history.undoings(root)):
                return Restoration(self._nothing("redo"))
            merged = await self._merge(inverted(undoings[-1].made))
            if not merged.unwritten:
                async with self._store.transaction():
                    self._history.redo(undoings[-1])
            return await self._conclude(root, "Redid", merged)

    async def rewind(self, session_id: str, seq: int) -> Restoration:
        """Take back all from the user's message at `seq` on, and fork the session as it was before that message."""
        async with self._idle(session_id) as root:
            found = self._store.log.of_session(root, UserMessage, start=seq, end=seq + 1)
            if not any(is_prompt(entry.event) for entry in found):
                raise ConfigError(f"There is no message of yours at {seq} in {root}.")
            changes = self._history.changes(root, start=seq)
            result = await self._take_back(root, changes, last_turn(self._store, root), start=seq)
            fork = await self._host.records.fork(root, before=self._cut(root, seq))
            await self._hand_on(root, fork.id, seq)
            if result.left:
                note = f"These files hold changes from work that is not in this conversation: {listing(result.left)}."
                await self._host.mention(fork.id, UserMessage(f"<note>\n{note}\n</note>", "note"))
            return structs.replace(result, session=fork)

    async def diff(self, session_id: str, whole_session: bool = False) -> str:
        """What the last turn that changed files did, or all turns, without the user's own changes."""
        root = self._root(session_id)
        await self._trees.project.recover()
        changes = self._history.changes(root, turn=None if whole_session else self._history.last_turn(root))
        return await diff_of(squashed(filter(_is_inside, changes)), self._trees.objects)

    def _root(self, session_id: str) -> str:
        session = self._store.sessions.get(session_id)
        if session.project != self._host.records.project:
            raise ConfigError(f"{session.id} belongs to {session.project}. Start Zuno there, or pass --dir.")
        return session.root

    @asynccontextmanager
    async def _idle(self, session_id: str) -> AsyncIterator[str]:
        store, root = self._store, self._root(session_id)
        await store.pay_owed()  # or the last turn's changes may be missing from the record
        await settle_orphans(store)
        async with self._trees.objects.locked():
            working = (
                not store.sessions.is_free(s.id) or store.jobs.working_in(s.id) for s in store.sessions.subtree(root)
            )
            if self._host.team.is_busy(root) or any(working):
                raise ZunoError("The session is at work. Interrupt it and its jobs, or wait for them, first.")
            await self._trees.project.recover()
            yield root

    def _nothing(self, verb: str) -> str:
        off = "" if self._host.settings.config.snapshot else ": snapshots are turned off"
        return f"There is nothing to {verb}{off}."

    def _unseen(self, root: str, since: int) -> str:
        if not (commands := unrecorded_writers(self._store, root, since)):
            return ""
        return f" Whatever these background commands wrote is not on record, and stays: {listing(commands, 5)}."

    async def _take_back(
        self, root: str, changes: list[FileChange], turn: int, start: int | None = None
    ) -> Restoration:
        wanted = inverted(squashed(filter(_is_inside, changes)))
        under_way = self._trees.objects.folder / f"undoing-{root}"
        if was_cut_off := under_way.exists():
            remove_spares(self._host.settings.paths.worktree / os.fsdecode(change.path) for change in wanted)
        with suppress(OSError):
            under_way.touch()
        merged = await self._merge(wanted)
        merged.conflicts |= {c.path: "it is outside the project" for c in changes if c.path.startswith(b"/")}
        if changes and not merged.unwritten:
            if was_cut_off:  # redo must also bring back what that attempt took away
                seen_to = {change.path for change in merged.made} | merged.conflicts.keys()
                merged.made += [change for change in wanted if change.path not in seen_to]
            async with self._store.transaction():
                self._history.undo(root, merged.made, turn, start=start)
        if not (was_cut_off and merged.unwritten):
            under_way.unlink(missing_ok=True)
        result = await self._conclude(root, "Undid", merged)
        result = structs.replace(result, message=result.message + self._unseen(root, start or turn))
        if gap := next((change.new for change in changes if change.path == GAP), None):
            return structs.replace(result, message=f"{result.message} What commands changed was not recorded: {gap}.")
        return result

    async def _merge(self, changes: list[FileChange]) -> Merged:
        paths = self._host.settings.paths
        return await Merge(paths.worktree, self._trees.objects, paths.cwd).apply(changes, whole=False)

    async def _conclude(self, root: str, verb: str, merged: Merged) -> Restoration:
        restored = tuple(sorted(shown(change.path) for change in merged.made))
        left = {shown(path): why for path, why in merged.conflicts.items()}
        message = f"{verb} the changes to {listing(restored, 5)}." if restored else "No file was changed."
        if left:
            message += f" Left alone: {listing((f'{path} ({why})' for path, why in left.items()), 5)}."
        if restored:
            note = f"The user {verb.lower()} your changes to these files, so read them again: {listing(restored)}."
            await self._host.mention(root, UserMessage(f"<note>\n{note}\n</note>", "note"))
        return Restoration(message, restored, left)

    def _cut(self, root: str, seq: int) -> int:
        """Before the turn that a message opened, so that the fork does not end in a turn that was cut off."""
        if started := self._store.log.last(root, TurnStarted, end=seq):
            since = self._store.log.of_session(
                root, UserMessage, AssistantMessage, TurnEnded, start=started.seq, end=seq
            )
            if all(isinstance(entry.event, UserMessage) and entry.event.source == "note" for entry in since):
                return started.seq
        return seq

    async def _hand_on(self, root: str, fork: str, end: int) -> None:
        """The fork can undo the earlier turns."""
        kinds = (UserMessage, TurnStarted, TurnEnded)
        old, new = ([entry.seq for entry in self._store.log.of_session(name, *kinds)] for name in (root, fork))
        places = [1, *new]
        async with self._store.transaction():
            self._history.copy(root, fork, end, lambda seq: places[min(bisect_right(old, seq), len(new))])


def _is_inside(change: FileChange) -> bool:
    return change.path != GAP and not change.path.startswith(b"/")
