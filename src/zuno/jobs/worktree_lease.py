"""Gives a child its worktree for one job: from making or finding it, to merging it or keeping it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from zuno.agents.session_config import SessionConfig
from zuno.changes.snapshots.manifest import NO_ENTRY, TICK_NS, Manifest, ManifestEntry, differences, listing, shown
from zuno.changes.tracking.causes import cause_of
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.changes.tracking.tracker import Tracker
from zuno.changes.worktrees.contribution import Contribution, names
from zuno.changes.worktrees.merging import (
    Target,
    is_protected,
    keep_other_output,
    merge_changes,
    merge_output,
    wrong_branch,
)
from zuno.changes.worktrees.meta import WorktreeMeta
from zuno.changes.worktrees.preparing import prepare
from zuno.changes.worktrees.repository import Repository
from zuno.changes.worktrees.spares import Copied, SpareTrees
from zuno.changes.worktrees.worktree import Worktree, empty_trash
from zuno.core.errors import MergeConflict, NotMerged, StoreError, ZunoError
from zuno.core.events import FileChange, FilesChanged
from zuno.core.messages import UserMessage
from zuno.core.text import shorten
from zuno.jobs.evidence import MERGING
from zuno.sandbox import Exit
from zuno.store.file_history import Cause
from zuno.store.inbox import Delivery
from zuno.store.sessions import Session
from zuno.system.sandbox_policy import SandboxPolicy
from zuno.tools.workspace import printable

T = TypeVar("T")
RunSetup = Callable[[Session, str, WorktreeMeta], Awaitable[Exit]]  # runs the command that prepares a child's new tree


class WorktreeLease:
    """Holds a child's worktree, and its lock, for the length of one job. `Subagents` and `Checks` use it.

    Call `enter` before the child works, `merge` if it succeeds, and `leave` whatever happens. A child that only shares
    an ancestor's worktree gets a lease too, which merges and removes nothing.
    """

    def __init__(
        self,
        tracking: ChangeTracking,
        spares: SpareTrees,
        project_policy: SandboxPolicy,
        run_setup: RunSetup,
        has_processes: Callable[[Path], bool],
        mask: Callable[[str], str],
        child: Session,
    ) -> None:
        """`project_policy` says which of the project's files a merge may write.

        `has_processes` says whether a process that a command started in a tree may still run. `mask` hides the
        secrets in what the child is told, since a file's name may hold one.
        """
        self._spares = spares
        self._mask = mask
        self._has_processes = has_processes
        self._tracking = tracking
        self._project_policy = project_policy
        self._run_setup = run_setup
        self._child = child
        self._config = SessionConfig.of(child)
        self._paths = tracking.settings.paths
        self._folder = self._paths.data_folder("worktrees")
        assert self._config.inherited
        *above, self._worktree = (
            Worktree(self._folder / name, tracking.blobs) for name in self._config.inherited.worktrees
        )
        # Its work is merged into the nearest worktree above that is still in use, or else into the project.
        self._parent_worktree = next(
            (worktree for worktree in reversed(above) if worktree.root in tracking.trackers), None
        )
        self._parent = tracking.trackers[self._parent_worktree.root] if self._parent_worktree else tracking.project
        self._parent_root = self._parent_worktree.root if self._parent_worktree else self._paths.worktree
        self._holding = ExitStack()
        self._entered = False
        self._copied: Copied | None = None  # only if this lease made the tree

    @property
    def has_new_tree(self) -> bool:
        """Whether `enter` made the tree, which then holds no earlier work."""
        return self._copied is not None

    async def enter(self) -> None:
        """Lock the worktree and track its changes. Make it if it is new, or catch it up after a failed merge."""
        worktree = self._worktree
        if not self._config.isolation:
            if worktree.root not in self._tracking.trackers:
                raise ZunoError("It shared the isolated tree of its parent, which has ended. Continue the parent.")
            return
        try:
            if worktree.root.is_relative_to(self._paths.worktree):
                raise ZunoError(f"Zuno's data folder, {self._paths.data}, is inside the project")
            self._holding.enter_context(worktree.held())
            self._entered = True
            meta = worktree.meta
            if meta and meta.is_lost:
                self._entered = False
                raise ZunoError(f"it lost to another attempt. `zuno work apply {worktree.id}` merges what it changed.")
            if meta is None or not worktree.root.is_dir():
                await self._create()
            else:
                await self._resume(meta)
        except StoreError:
            raise
        except (ZunoError, OSError) as error:
            raise ZunoError(printable(f"It could not be given an isolated tree: {error}")) from None

    async def merge(self) -> str:
        """Merge the work into the parent's files, and return a remark for the report.

        Raises `NotMerged` if the work had to be kept instead.
        """
        if not self._entered:
            return ""
        try:
            return printable(await _uninterrupted(self._merge(), finishes=True))
        except (NotMerged, StoreError):
            raise
        except (ZunoError, OSError) as error:
            raise NotMerged(printable(f"Its work could not be merged: {error}")) from None

    async def changes(self) -> list[FileChange]:
        """Return the child's own changes."""
        return (await self._contribution()).changes if self._entered else []

    async def is_behind(self) -> bool:
        """Return whether a merge would give the parent other files than the copy has."""
        if not self._entered:
            return False
        return bool(await self._incoming() or (await self._contribution()).origins)

    async def _incoming(self, expected: Sequence[FileChange] = ()) -> list[FileChange]:
        """Return the changes to the parent's files that the copy lacks."""
        return differences(self._worktree.parent_files(), await self._parent_files(expected))

    async def _parent_files(self, expected: Sequence[FileChange]) -> Manifest:
        """Return the parent's files as they will be after those of the `expected` changes that still apply to them."""
        files = await self._parent.current()
        target = self._target()
        for change in expected:
            if files.get(change.path, NO_ENTRY).version == change.old and not is_protected(target.bounds, change.path):
                files[change.path] = ManifestEntry(change.new)
                if not change.new:
                    del files[change.path]
        return files

    async def _contribution(self, *, is_last: bool = False) -> Contribution:
        """Return the work that the tree holds now. The last look before the tree goes takes no file on trust."""
        return await self._worktree.contribution(self._tracking.trackers.get(self._worktree.root), thorough=is_last)

    async def refresh(self, expected: Sequence[FileChange] = ()) -> bool:
        """Give the copy the files that a merge would result in. Return whether they changed; a conflict leaves them.

        `expected` are changes of others that are to be merged first. They count as the parent's, so a later call takes
        back those that have not arrived there.
        """
        if not self._entered:
            return False
        incoming = await self._incoming(expected)
        if not (incoming or (await self._contribution()).origins):
            return False
        await _outlast_second_of_writing(self._worktree.root, incoming)
        return await _uninterrupted(self._refresh(expected))

    def hold_until_done(self, held: AbstractContextManager[None]) -> None:
        """Enter a context, and leave it once the work is merged or the job ends."""
        self._holding.enter_context(held)

    async def show_conflicts(self) -> None:
        """After a `MergeConflict`, mark the conflicts in the copy and tell the child of them."""
        meta = structs.replace(self._worktree.meta or WorktreeMeta(), conflicted=True)
        await _uninterrupted(self._catch_up(meta, "aside"))

    async def discard(self) -> None:
        """Delete the tree, whatever it holds. `enter` then makes a new one."""
        if not self._entered:
            return
        if tracker := self._tracking.trackers.pop(self._worktree.root, None):
            await tracker.close()
        files = self._worktree.discard()
        self._entered = False
        self._holding.close()
        if self._copied and not self._has_processes(self._worktree.root):
            self._spares.salvage(files, self._copied)
        self._copied = None
        self._tracking.clean_up_later(partial(empty_trash, self._folder, self._tracking.blobs))

    def as_seen_by_parent(self, text: str) -> str:
        """Rewrite the worktree's paths in a text to where the files are once they are merged."""
        return text.replace(str(self._worktree.root), str(self._parent_root)) if self._config.isolation else text

    async def leave(self) -> str:
        """Unlock the worktree, and remove it if it holds no work. If it does, return a remark that says where."""
        with self._holding:
            return await _uninterrupted(self._leave(), finishes=True) if self._entered else ""

    async def _create(self) -> None:
        """Copy the parent's files into a new worktree, run the setup command in it, and track its changes."""
        worktree = self._worktree
        child = self._child
        isolation = self._config.isolation
        assert isolation
        assert self._config.inherited
        if os.listdir(worktree.folder):  # left by an earlier attempt that was cut off
            worktree.discard()
            self._holding.close()
            self._holding.enter_context(worktree.held())
        inherited = (self._parent_worktree and self._parent_worktree.meta) or WorktreeMeta()
        env = self._tracking.settings.env
        self._copied, meta = await _uninterrupted(
            prepare(worktree, self._parent, inherited, self._paths, env, self._spares, lend=not isolation.setup)
        )
        meta = structs.replace(meta, session=child.id, agent=child.agent, title=child.title, created=time.time())
        meta = structs.replace(meta, protect=self._config.inherited.protect)
        base = taken = self._copied.files
        if isolation.setup:
            result = await self._run_setup(child, isolation.setup, meta)
            if result.code != 0:
                ending = "timed out" if result.code is None else f"exited with {result.code}"
                raise ZunoError(f"the setup `{isolation.setup}` {ending}.\n{shorten(result.text, 2000)}")
            base = await worktree.scanner(meta).scan(base)  # what the setup wrote is not the child's work
        worktree.rebase(base, taken)
        ignored = await worktree.hand_over(meta)
        tracker = self._tracking.trackers[worktree.root] = _TreeTracker(worktree)
        if not isolation.setup:  # which may have left a process running
            await _uninterrupted(tracker.start_in_new_tree(ignored))

    async def _resume(self, meta: WorktreeMeta) -> None:
        """Track the changes in a worktree that was kept, once it has caught up after any failed merge."""
        if meta.conflicted or meta.merging:
            await _uninterrupted(self._catch_up(meta, "steer"))  # even a child that had finished must look again
        self._tracking.trackers[self._worktree.root] = _TreeTracker(self._worktree)
        await self._rescan()

    async def _catch_up(self, meta: WorktreeMeta, delivery: Delivery) -> None:
        """Bring the parent's changes into a tree that conflicted, and tell its child, so that it can settle them.

        After a merge that was cut off they include some of its own, which from then on no longer count as its work.
        """
        worktree = self._worktree
        contribution = await self._contribution()
        if await self._why_kept(contribution):  # the parent's files are no ground for this work
            return
        self._parent.keeps_copies = True
        async with worktree.blobs.locked():
            worktree.clear_up(self._parent_root)
            merged = await worktree.catch_up(
                contribution, await self._parent.current(), self._cwd_in(worktree.root), whole=False
            )
        await self._rescan()
        why = "Your changes could not be merged" if meta.conflicted else "The merge of your changes was cut off"
        lines = [f"{why}. Your copy now has your parent's newer changes too."]
        if merged.marked:
            lines.append(f"Resolve the conflict markers in: {listing(map(shown, merged.marked))}.")
        if merged.conflicts:
            reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
            lines.append(f"These could not be brought in. Take back your change to them, and report it: {reasons}.")
        note = UserMessage(self._mask("\n".join(lines)), "note")
        async with self._tracking.store.transaction():
            self._tracking.store.inbox.add(self._child.id, note, delivery)

    async def _refresh(self, expected: Sequence[FileChange]) -> bool:
        worktree = self._worktree
        contribution = await self._contribution()
        if await self._why_kept(contribution):
            return False
        async with worktree.blobs.locked():
            merged = await worktree.catch_up(
                contribution, await self._parent_files(expected), self._cwd_in(worktree.root), whole=True
            )
        await self._rescan()
        return bool(merged.made)

    async def _rescan(self) -> None:
        """Let the tree's tracker see the files as they are, so that it puts their state down to no command."""
        if tracker := self._tracking.trackers.get(self._worktree.root):
            await tracker.refresh()

    async def _why_kept(self, contribution: Contribution) -> str:
        """Return why the work may not be merged unasked, even if it has no conflict."""
        if contribution.obstacle:
            return contribution.obstacle
        if contribution.doubt:
            return f"{contribution.doubt} If they are meant, the child can commit them; if not, it must restore them."
        return "" if contribution.is_empty else await wrong_branch(self._worktree, contribution, self._parent_root)

    async def _merge(self) -> str:
        contribution = await self._contribution(is_last=True)
        if reason := await self._why_kept(contribution):
            raise NotMerged(printable(f"Nothing was merged. {reason}"))
        remarks = [] if contribution.is_empty else await self._merge_files(contribution)
        await self.discard()
        return " ".join([*remarks, *contribution.left_out()])

    async def _merge_files(self, contribution: Contribution) -> list[str]:
        """Merge the changes and then the ignored output. Return the remarks on that."""
        worktree = self._worktree
        parent = self._parent
        child = self._child
        store = self._tracking.store
        output = await worktree.output_changes(contribution)
        paths = [change.path for change in (*contribution.changes, *output)]
        async with store.transaction():  # no call has shown what a background command wrote
            store.log.append(child, FilesChanged(tuple(map(shown, paths))))
            store.documents.put(child.id, MERGING, store.log.head())
        target = self._target()
        cause = cause_of(store, child)
        announce = partial(parent.announce, child.id, cause)
        await parent.wait_for_writers(child.id, set(paths))
        was_behind = bool(await self._incoming())
        async with worktree.blobs.locked():
            merged = await merge_changes(worktree, contribution.changes, target, announce=announce)
            await parent.record(child.id, cause, merged.made)
            if merged.conflicts:
                reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
                raise MergeConflict(
                    f"Its changes conflict with the files as they are now, so none was merged: {reasons}."
                )
            # In another tree it stays ignored output, whereas what is announced there counts as written on purpose.
            added = await merge_output(worktree, output, target, None if self._parent_worktree else announce)
            await parent.record(child.id, cause, added.made)
        remarks = ["It worked in isolation, and its changes have been merged."] if merged.made else []
        if merged.made and was_behind:
            remarks.append("Your files changed while it worked, and its own commands ran without those changes.")
        return [
            *remarks,
            *await self._new_branch(contribution),
            *keep_other_output(worktree, contribution, output, added),
        ]

    async def _new_branch(self, contribution: Contribution) -> list[str]:
        """Return a remark if the parent has gone on to a new branch since the work began."""
        began = contribution.made_on
        parent = Repository.at(self._parent_root)
        if began and parent and (now := await parent.head()).branch != began.branch:
            return [f"It began on {began}, and was merged into {now}, which has been made from that since."]
        return []

    def _target(self) -> Target:
        """Return where the work is merged to, with the project's protected paths protected there too."""
        root = self._parent_root
        policy = self._project_policy
        inside = (path for path in policy.protected if path.is_relative_to(policy.root))
        protected = (*policy.protected, *(root / path.relative_to(policy.root) for path in inside))
        return Target(structs.replace(policy, root=root, protected=protected), self._cwd_in(root), self._parent.current)

    def _cwd_in(self, root: Path) -> Path:
        return root / self._paths.cwd.relative_to(self._paths.worktree)

    async def _leave(self) -> str:
        worktree = self._worktree
        if tracker := self._tracking.trackers.pop(worktree.root, None):
            await tracker.close()
        held = ""
        with suppress(ZunoError, OSError):  # in doubt, it is kept
            if not worktree.meta or (contribution := await self._contribution(is_last=True)).is_empty:
                await self.discard()
                return ""
            if contribution.output.files:
                held = f" Among them are these ignored files: {names(contribution.output.files)}."
        return printable(
            f"Its changes are not in your files. They are kept in {worktree.root}; a continued child finds them "
            f"there, and is shown any conflict to resolve. The user can run `zuno work apply {worktree.id}`, or "
            f"`show` or `drop` it.{held}"
        )


class _TreeTracker(Tracker):
    """Tracks the changes in a worktree, and notes which of them were made on purpose."""

    def __init__(self, worktree: Worktree) -> None:
        super().__init__(worktree.blobs, dict(worktree.base()))
        self.scanner = worktree.scanner()
        self.is_asked_often = True
        self._worktree = worktree

    def announce(self, session: str, cause: Cause, changes: Sequence[FileChange]) -> None:
        self._worktree.include(*(change.path for change in changes))
        self._worktree.note_deliberate(changes)


async def _outlast_second_of_writing(root: Path, changes: Sequence[FileChange]) -> None:
    """Wait until the files that these changes replace were last written in an earlier second.

    Python's bytecode cache knows a file by its size and whole second, so a check could otherwise run the old version.
    """
    newest = 0
    for change in changes:
        with suppress(OSError):
            newest = max(newest, os.lstat(root / os.fsdecode(change.path)).st_mtime_ns)
    next_second = newest // 10**9 + 1 + TICK_NS / 1e9
    if 0 < (wait := next_second - time.time()) < 2:  # a later time was set by hand, and differs anyway
        await asyncio.sleep(wait)


async def _uninterrupted(step: Awaitable[T], *, finishes: bool = False) -> T:
    """Run a step to its end, and only then pass on a cancellation.

    If the step `finishes` the job anyway, the cancellation is dropped.
    """
    task = asyncio.ensure_future(step)
    cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    result = task.result()
    if cancelled and not finishes:
        raise asyncio.CancelledError
    return result
