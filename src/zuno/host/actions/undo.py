"""Undo, redo, rewind, and reverting one file, over the record of what each turn changed."""

import os
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from zuno.agents.known_secrets import KnownSecrets
from zuno.changes.snapshots.blob_store import SET_ASIDE, is_unkept
from zuno.changes.snapshots.manifest import inverted, listing, shown, squashed
from zuno.changes.snapshots.merge import Merge, Merged
from zuno.changes.snapshots.writing import look, write_all
from zuno.changes.tracking.causes import last_turn
from zuno.core.errors import NotFound, UsageError, ZunoError
from zuno.core.events import FileChange, Notice, TurnEnded, TurnStarted
from zuno.core.ids import new_id
from zuno.core.messages import AssistantMessage, UserMessage, is_prompt
from zuno.host.operations import Operations
from zuno.host.views.activity import SessionState
from zuno.host.views.changes import complete_the_record, is_among, standing_changes
from zuno.jobs.reports import settle_orphans
from zuno.sandbox.repositories import git_folder, lstat
from zuno.store.file_history import GAP, Cause, FileHistory, Undoing, is_inside
from zuno.store.sessions import Session
from zuno.system.files import remove_spares


class Restoration(Struct, frozen=True):
    """What an undo, a redo or a rewind did to the files."""

    message: str  # one line for the user
    restored: tuple[str, ...] = ()  # paths from the project's root, with secrets masked
    left: dict[str, str] = {}  # path -> why it was left as it is
    # Left as they are because they changed while a command ran, but perhaps by the user. See `Undo.undo_unsure`.
    unsure: tuple[str, ...] = ()
    session: Session | None = None  # after a rewind, the one to go on in

    @property
    def is_partial(self) -> bool:
        """Whether any file was left as it is."""
        return bool(self.left or self.unsure)


class Undo:
    """Takes back what agents can be shown to have written, and brings it back again. The clients call it.

    It keeps nothing: `FileHistory` has the changes, and the blob store their contents. Given a child, each method
    acts on its root. `ZunoError` is raised while the session works.
    """

    def __init__(self, host: Operations) -> None:
        self._host = host
        self._store = host._store
        self._history = FileHistory(host._store)
        self._tracking = host._runtime.tracking
        self._masker = KnownSecrets(host.settings).masker()

    async def undo(self, session_id: str) -> Restoration:
        """Take back the changes of the last turn that has not been undone."""
        async with self.while_idle(session_id) as root:
            turn = self._history.last_turn(root)  # that changed files
            latest = last_turn(self._store, root)
            if not turn:
                return Restoration(self._nothing_to("undo"))
            if latest > turn and all(undoing.turn < latest for undoing in self._history.undoings(root)):
                async with self._store.transaction():
                    self._history.undo(root, [], latest)
                return Restoration("The last turn changed no files. Undo again to take back the one before that did.")
            return await self._recorded(root, await self._take_back(root, turn))

    async def undo_unsure(self, session_id: str, paths: Collection[str]) -> Restoration:
        """Also take back these of the files that the last undo or rewind left as `unsure`, on the user's word."""
        async with self.while_idle(session_id) as root:
            undoing = next(reversed(self._history.undoings(root)), None)
            unsure = self._history.undone(undoing, unsure=True) if undoing else []
            offered = {self._name(change.path): change.path for change in unsure}
            if unknown := [path for path in paths if path not in offered]:
                raise UsageError(f"The last undo left no such file as unsure: {listing(unknown, 5)}.")
            if not (undoing and paths):
                return Restoration("No file was changed.")
            chosen = {offered[path] for path in paths}
            # Each file first gets back what that undo took from it, since its changes build on each other.
            made = [change for change in undoing.made if change.path in chosen]
            whole = [change for change in self._history.undone(undoing) if change.path in chosen]
            merged = await self._merge([*inverted(squashed(made)), *inverted(squashed(whole))])
            async with self._store.transaction():
                self._history.extend(undoing, merged.made)
            return await self._recorded(root, await self._report(root, "Undid", merged))

    async def revert(
        self, session_id: str, paths: Collection[str], turn: int | None = None, *, unsure: bool = False
    ) -> Restoration:
        """Take back what the team did to one file in a turn, or in the whole session. A renamed file has two `paths`.

        A change that may be the user's own is taken back only with `unsure`.
        """
        async with self.while_idle(session_id) as root:
            standing = (row for row in standing_changes(self._host, root) if turn in (None, row.cause.turn))
            rows = [row for row in standing if is_among(row.change.path, paths, self._masker)]
            if not rows:
                raise NotFound(f"There is no change of this session to take back in {listing(paths)}.")
            if not unsure and (doubtful := [row.change.path for row in rows if row.unsure]):
                why = "you may have changed it yourself while a command ran"
                return await self._report(root, "Undid", Merged([], dict.fromkeys(doubtful, why), []))

            wanted = inverted(squashed(row.change for row in rows))
            # A plain rename goes back whole or not at all, and takes the user's later edits along.
            is_rename = len(wanted) == len({change.path for change in wanted}) == 2
            merged = await self._merge(wanted, whole=is_rename)
            if merged.made or not merged.conflicts:
                async with self._store.transaction():
                    taken_back = (row for row in rows if row.change.path not in merged.conflicts)
                    self._history.revert(root, merged.made, taken_back)
            return await self._recorded(root, await self._report(root, "Undid", merged))

    async def redo(self, session_id: str) -> Restoration:
        """Bring back what the last undo or rewind took away, however many turns have followed it."""
        async with self.while_idle(session_id) as root:
            undoings = self._history.undoings(root)
            while len(undoings) > 1 and not undoings[-1].made:
                async with self._store.transaction():
                    self._history.redo(undoings.pop())
            if not undoings:
                return Restoration(self._nothing_to("redo"))
            wanted = inverted(squashed(undoings[-1].made))
            merged = await self._merge(wanted)
            folder = None
            if not merged.unwritten:
                folder = await self._set_aside([change for change in wanted if change.path in merged.conflicts])
                async with self._store.transaction():
                    self._history.redo(undoings[-1])
            result = await self._report(root, "Redid", merged)
            remark = f" Their versions from before the undo are in {folder}." if folder else ""
            return await self._recorded(root, _with_remark(result, remark))

    async def rewind(self, session_id: str, seq: int) -> Restoration:
        """Take back all from the user's message at `seq` on, and fork the session as it was before that message."""
        async with self.while_idle(session_id) as root:
            found = self._store.log.of_session(root, UserMessage, start=seq, end=seq + 1)
            if not any(is_prompt(entry.event) for entry in found):
                raise NotFound(f"There is no message of yours at {seq} in {root}.")
            earlier = len(self._history.undoings(root))
            result = await self._take_back(root, last_turn(self._store, root), start=seq)
            fork = await self._host.records.fork(root, before=self._fork_point(root, seq))
            for undoing in self._history.undoings(root)[earlier:]:
                await self._share_with_fork(undoing, fork.id)
            if kept := dict.fromkeys([*result.left, *result.unsure]):
                note = f"These files may hold changes from work that is not in this conversation: {listing(kept)}."
                await self._host.mention(fork.id, UserMessage(f"<note>\n{note}\n</note>", "note"))
            return await self._recorded(fork.id, structs.replace(result, session=fork))

    async def _recorded(self, root: str, result: Restoration) -> Restoration:
        """Return a result, once the conversation says what it did to the files, for every client and after a resume."""
        if result.restored:
            notice = Notice("warning" if result.is_partial else "info", "undo", result.message)
            await self._host.record_notice(root, notice)
        return result

    async def _root(self, session_id: str) -> str:
        """Claim a session for this project, and return the id of its root."""
        return (await self._host.records.claim(session_id)).root

    @asynccontextmanager
    async def while_idle(self, session_id: str) -> AsyncIterator[str]:
        """Lock the snapshots, complete the record of changes, and yield the root's id. Raises if it is at work."""
        root = await self._root(session_id)
        await self._store.flush_deferred()  # or the last turn's changes may be missing from the record
        await settle_orphans(self._store)
        async with self._tracking.blobs.locked():
            if SessionState(self._host, root).is_working:
                raise ZunoError("The session is at work. Interrupt it and its jobs, or wait for them, first.")
            self._host._runtime.runner.stop_warming(root)
            await complete_the_record(self._host)
            yield root

    def _name(self, path: bytes) -> str:
        """Return a path as the user and the model are told it, with its secrets masked."""
        return shown(self._masker.mask_path(path))

    def _nothing_to(self, verb: str) -> str:
        off = "" if self._host.settings.config.snapshot else ": snapshots are turned off"
        return f"There is nothing to {verb}{off}."

    async def _take_back(self, root: str, turn: int, start: int | None = None) -> Restoration:
        """Undo one turn or, with `start`, all from that place in the log on."""
        select = partial(self._history.changes, root, turn=turn if start is None else None, start=start or 0)
        changes = select()
        doubtful = select(unsure=True)
        wanted = inverted(squashed(filter(is_inside, select(unsure=False))))

        # The marker outlasts a kill, and so tells the next attempt that some files may be restored already.
        marker = self._tracking.blobs.folder / f"undoing-{root}"
        if was_cut_off := marker.exists():
            remove_spares(self._host.settings.paths.worktree / os.fsdecode(change.path) for change in wanted)
        with suppress(OSError):
            marker.touch()

        merged = await self._merge(wanted, skipped=inverted(doubtful))
        outside = (change.path for change in changes if change.path.startswith(b"/"))
        merged.conflicts |= dict.fromkeys(outside, "it is outside the project")
        if changes and not merged.unwritten:
            if was_cut_off:  # redo must also bring back what that attempt took away
                handled = {change.path for change in merged.made} | merged.conflicts.keys()
                merged.made += [change for change in wanted if change.path not in handled]
            async with self._store.transaction():
                self._history.undo(root, merged.made, turn, start=start)
        if not (was_cut_off and merged.unwritten):
            marker.unlink(missing_ok=True)

        result = await self._report(root, "Undid", merged)
        if not merged.unwritten:
            result = self._with_unsure_files(result, merged, changes, doubtful)
        return _with_remark(result, "".join(self._caveats(root, start or turn, merged, changes)))

    def _with_unsure_files(
        self, result: Restoration, merged: Merged, changes: list[FileChange], doubtful: list[FileChange]
    ) -> Restoration:
        """Add the files that were left alone because their writer is not known, which the user may still pick."""
        # Picking a file would not help if there is no copy of it, which has just been said.
        without_copy = {change.path for change in changes if is_unkept(change.old)} & merged.conflicts.keys()
        unsure = self._still_changed(changes, [change for change in doubtful if change.path not in without_copy])
        if not unsure:
            return result
        remark = f" Left alone, since you may have changed them yourself while a command ran: {listing(unsure, 5)}."
        return _with_remark(structs.replace(result, unsure=unsure), remark)

    def _caveats(self, root: str, since: int, merged: Merged, changes: list[FileChange]) -> Iterator[str]:
        """Yield a sentence for each reason why the project may still differ from how it was."""
        if merged.made and self._has_head_moved(root, since):
            yield " Commits and branch switches since then stay, so look at `git status`."
        if any(command.cause.root == root for command in self._tracking.project.background_commands()):
            yield " A background command still runs, and may change files again."
        if gap := next((change.new for change in changes if change.path == GAP), None):
            yield f" What commands changed was not recorded: {gap}."

    def _has_head_moved(self, root: str, since: int) -> bool:
        """Return whether anyone has committed or switched branch in the project after a place in the log."""
        repository = git_folder(f"{self._host.settings.paths.worktree}/.git")
        reflog = lstat(f"{repository}/logs/HEAD") if repository else None
        began = self._store.log.last(root, end=since + 1)
        return bool(reflog and began and reflog.st_mtime > began.time)

    def _still_changed(self, changes: list[FileChange], unsure: list[FileChange]) -> tuple[str, ...]:
        """Return the paths of the `unsure` changes, unless the file is as it was before all of the `changes`."""
        paths = {change.path for change in unsure}
        original = {change.path: change.old for change in reversed(changes)}
        root = self._host.settings.paths.worktree
        return tuple(self._name(path) for path in sorted(paths) if look(root, [path], {})[path] != original[path])

    async def _set_aside(self, changes: list[FileChange]) -> Path | None:
        """Save the versions that a redo could not put in place, and return their folder, if there are any."""
        blobs = self._tracking.blobs
        contents = await blobs.read(change.new for change in changes)
        saved = {change.path: FileChange(change.path, "", change.new) for change in changes if change.new in contents}
        if not saved:
            return None
        folder = blobs.folder / SET_ASIDE / new_id("redo")
        folder.mkdir(parents=True)
        if failure := write_all(folder, list(saved.values()), contents, folder):
            reasons = listing(f"{self._name(path)} ({why})" for path, why in failure.items())
            raise ZunoError(f"What could not be redone could not be saved either: {reasons}. Redo again.")
        return folder

    async def _merge(
        self, changes: list[FileChange], skipped: Sequence[FileChange] = (), *, whole: bool = False
    ) -> Merged:
        """Apply changes to the project, file by file, leaving alone those that conflict with later edits."""
        paths = self._host.settings.paths
        merge = Merge(paths.worktree, self._tracking.blobs, paths.cwd, skipped=skipped)
        merged = await merge.apply(changes, whole=whole)
        self._tracking.project.note_restored(merged.made)
        return merged

    async def _report(self, root: str, verb: str, merged: Merged) -> Restoration:
        """Tell the model which files were restored, and return the outcome for the user."""
        restored = tuple(sorted(self._name(change.path) for change in merged.made))
        left = {self._name(path): self._masker.mask(why) for path, why in merged.conflicts.items()}
        message = f"{verb} the changes to {listing(restored, 5)}." if restored else "No file was changed."
        if left:
            message += f" Left alone: {listing((f'{path} ({why})' for path, why in left.items()), 5)}."
        if restored:
            note = f"The user {verb.lower()} your changes to these files, so read them again: {listing(restored)}."
            await self._host.mention(root, UserMessage(f"<note>\n{note}\n</note>", "note"))
        return Restoration(message, restored, left)

    def _fork_point(self, root: str, seq: int) -> int:
        """Return where a rewind to the message at `seq` cuts the log.

        If the message opened a turn, that is before the turn, so that the fork does not end in one that was cut off.
        """
        if started := self._store.log.last(root, TurnStarted, end=seq):
            since = self._store.log.of_session(
                root, UserMessage, AssistantMessage, TurnEnded, start=started.seq, end=seq
            )
            if all(isinstance(entry.event, UserMessage) and entry.event.source == "note" for entry in since):
                return started.seq
        return seq

    async def _share_with_fork(self, undoing: Undoing, fork: str) -> None:
        """Let the fork redo a rewind, since that is where the user goes on."""
        async with self._store.transaction():
            self._history.copy_undoing(undoing, Cause(fork, self._store.log.head(), self._store.log.head()))


def _with_remark(result: Restoration, more: str) -> Restoration:
    return structs.replace(result, message=result.message + more)
