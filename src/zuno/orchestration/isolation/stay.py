"""A child's stay in its tree: from making or finding the tree, to merging it or keeping it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import structs

from zuno.core.errors import StoreError, ZunoError
from zuno.core.events import FileChange, FilesChanged
from zuno.core.messages import UserMessage
from zuno.core.text import shorten
from zuno.orchestration.isolation.preparing import prepare
from zuno.orchestration.isolation.work import About, Work
from zuno.orchestration.recording.causes import cause_of
from zuno.orchestration.recording.tracker import Tracker
from zuno.orchestration.reports import MERGING
from zuno.orchestration.session_setup import Setup
from zuno.orchestration.trees import project_folder
from zuno.store.file_history import Cause
from zuno.store.sessions import Session
from zuno.system.snapshots.manifest import listing, shown
from zuno.system.snapshots.merge import Merged
from zuno.tools.workspace import printable

if TYPE_CHECKING:
    from zuno.orchestration.planner import Planner

T = TypeVar("T")


class Stay:
    def __init__(self, planner: "Planner", child: Session) -> None:
        self._planner = planner
        self._trees = trees = planner.trees
        self._child = child
        self._setup = Setup.of(child)
        self._paths = trees.settings.paths
        self._folder = project_folder(self._paths, "worktrees")
        assert self._setup.lineage
        *above, self._work = (Work(self._folder / name, trees.objects) for name in self._setup.lineage.trees)
        self._above = next((work for work in reversed(above) if work.root in trees.trackers), None)
        self._parent = trees.trackers[self._above.root] if self._above else trees.project
        self._origin = self._above.root if self._above else self._paths.worktree
        self._holding = ExitStack()
        self._entered = False

    async def enter(self) -> None:
        work = self._work
        if not self._setup.isolation:
            if work.root not in self._trees.trackers:
                raise ZunoError("It shared the isolated tree of its parent, which has ended. Continue the parent.")
            return
        try:
            if work.root.is_relative_to(self._paths.worktree):
                raise ZunoError(f"Zuno's data folder, {self._paths.data}, is inside the project")
            self._holding.enter_context(work.held())
            self._entered = True
            if (about := work.about) is None or not work.root.is_dir():
                await self._make()
            elif about.conflicted or about.merging:
                await _uninterrupted(self._catch_up(about))
            self._trees.trackers[work.root] = _TreeTracker(work)
        except StoreError:
            raise
        except (ZunoError, OSError) as error:
            raise ZunoError(printable(f"It could not be given an isolated tree: {error}")) from None

    async def merge(self) -> str:
        """Returns a remark for the report. Raises `ZunoError` if the work had to be kept instead."""
        if not self._entered:
            return ""
        try:
            merged = await _uninterrupted(self._merge(), finishes=True)
        except OSError as error:
            raise ZunoError(printable(f"Its work could not be merged: {error}")) from None
        if merged.conflicts:
            reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
            raise ZunoError(f"Its changes conflict with the files as they are now, so none was merged: {reasons}.")
        return "It worked in isolation, and its changes have been merged." if merged.made else ""

    def as_seen_by_parent(self, text: str) -> str:
        return text.replace(str(self._work.root), str(self._origin)) if self._setup.isolation else text

    async def leave(self) -> str:
        """Remove the tree if it holds no work. If it does, returns a remark that says where the work is."""
        with self._holding:
            return await _uninterrupted(self._leave(), finishes=True) if self._entered else ""

    async def _make(self) -> None:
        work, isolation, child = self._work, self._setup.isolation, self._child
        assert isolation
        if os.listdir(work.folder):  # of a making that was cut off
            work.discard()
            self._holding.enter_context(work.held())
        inherited, env = (self._above and self._above.about) or About(), self._trees.settings.env
        base, about = await _uninterrupted(
            prepare(work, self._parent, inherited, self._paths, env, lend=not isolation.setup)
        )
        about = structs.replace(about, session=child.id, agent=child.agent, title=child.title, created=time.time())
        if isolation.setup:
            result = await self._planner.run_setup(child, isolation.setup, about)
            if result.code != 0:
                ending = "timed out" if result.code is None else f"exited with {result.code}"
                raise ZunoError(f"the setup `{isolation.setup}` {ending}.\n{shorten(result.text, 2000)}")
            base = await work.scanner(about).scan(base)  # what the setup wrote is not the child's work
        work.rebase(base)
        work.describe(about)

    async def _catch_up(self, about: About) -> None:
        """Bring the parent's changes into a tree that conflicted, so that its child can settle them.

        After a merge that was cut off they include some of its own, which from then on no longer count as its work.
        """
        work = self._work
        self._parent.keeps_copies = True
        async with work.objects.locked():
            work.clear_up(self._origin)
            cwd = work.root / self._paths.cwd.relative_to(self._paths.worktree)
            base, merged = await work.bring_in(work.base(), await self._parent.current(), cwd)
            work.rebase(base)
        work.describe(structs.replace(about, conflicted=False, merging=()))
        why = "Your changes could not be merged" if about.conflicted else "The merge of your changes was cut off"
        lines = [f"{why}. Your copy now has your parent's newer changes too."]
        if merged.marked:
            lines.append(f"Resolve the conflict markers in: {listing(map(shown, merged.marked))}.")
        if merged.conflicts:
            reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
            lines.append(f"These could not be brought in. Take back your change to them, and report it: {reasons}.")
        async with self._trees.store.transaction():
            self._trees.store.inbox.add(self._child.id, UserMessage("\n".join(lines), "note"), "aside")

    async def _merge(self) -> Merged:
        work, parent, root = self._work, self._parent, self._origin
        merged = Merged([], {}, [])
        await work.check_nothing_is_put_away()
        if changes := await work.changes():
            async with self._trees.store.transaction():  # no call has shown what a background command wrote
                self._trees.store.log.append(self._child, FilesChanged(tuple(shown(change.path) for change in changes)))
                self._trees.store.documents.put(self._child.id, MERGING, self._trees.store.log.head())
            bounds = self._planner.confinement("workspace-write", network=False)
            inside = (path for path in bounds.protected if path.is_relative_to(bounds.root))
            protected = (*bounds.protected, *(root / path.relative_to(bounds.root) for path in inside))
            cwd = root / self._paths.cwd.relative_to(bounds.root)
            bounds = structs.replace(bounds, root=root, protected=protected)
            cause = cause_of(self._trees.store, self._child)
            await parent.wait_for_writers(self._child.id, {change.path for change in changes})
            async with work.objects.locked():
                announce = partial(parent.announce, self._child.id, cause)
                merged = await work.merge(changes, bounds, cwd, parent.current, announce=announce)
                await parent.record(self._child.id, cause, merged.made)
        if not merged.conflicts:
            await self._discard()
        return merged

    async def _leave(self) -> str:
        work = self._work
        if tracker := self._trees.trackers.pop(work.root, None):
            await tracker.close()
        with suppress(ZunoError, OSError):  # in doubt, it is kept
            await work.check_nothing_is_put_away()
            if not work.about or not await work.changes():
                await self._discard()
                return ""
        return printable(
            f"Its changes are not in your files. They are kept in {work.root}; a continued child finds them there, and "
            f"is shown any conflict to resolve. The user can run `zuno work apply {work.id}`, or `show` or `drop` it."
        )

    async def _discard(self) -> None:
        if tracker := self._trees.trackers.pop(self._work.root, None):
            await tracker.close()
        self._work.discard()
        self._entered = False
        self._trees.remove_discarded()


class _TreeTracker(Tracker):
    def __init__(self, work: Work) -> None:
        super().__init__(work.objects, work.base())
        self.scanner = work.scanner()
        self._work = work

    def announce(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        for change in changes:
            self._work.include(change.path)


async def _uninterrupted(step: Awaitable[T], *, finishes: bool = False) -> T:
    """A cancellation waits for the step. If the step `finishes` the job anyway, the cancellation is dropped."""
    task, cancelled = asyncio.ensure_future(step), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    result = task.result()
    if cancelled and not finishes:
        raise asyncio.CancelledError
    return result
