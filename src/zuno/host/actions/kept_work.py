"""The work of isolated children that has not been merged. Dealing with it needs no model and no session."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from zuno.changes.snapshots.blob_store import BlobStore
from zuno.changes.snapshots.manifest import Manifest, listing, shown
from zuno.changes.snapshots.scan import Scanner
from zuno.changes.tracking.file_diff import diff_of
from zuno.changes.worktrees.contribution import Contribution
from zuno.changes.worktrees.merging import Target, keep_other_output, merge_changes, merge_output, wrong_branch
from zuno.changes.worktrees.meta import WorktreeMeta
from zuno.changes.worktrees.relinking import relink
from zuno.changes.worktrees.worktree import InUse, Worktree, all_work, sweep
from zuno.config.paths import Paths, project_key
from zuno.config.settings import Settings
from zuno.core.errors import Conflict, NotFound, ZunoError
from zuno.core.globs import FileSet
from zuno.host.projects.arrival import is_gone
from zuno.host.projects.marks import Marks
from zuno.host.projects.registry import Registry
from zuno.host.views.changes import masked_diff
from zuno.host.views.overview import Overview
from zuno.system.sandbox_policy import SandboxPolicy
from zuno.tools.workspace import printable


class Kept(Struct, frozen=True):
    """One piece of kept work, as it is listed."""

    id: str
    # "running", "conflict", "half-merged", "unmerged", "lost" for an attempt that was not chosen, or "output" for
    # ignored files that a merge had no room for
    status: str
    agent: str
    title: str
    created: float
    session: str
    path: str
    files: list[str]


class Preview(Struct, frozen=True):
    """What applying a piece of kept work would do."""

    diff: str
    notes: list[str]  # on what the diff leaves out, and on what stands in the way of applying it
    is_in_doubt: bool  # so that it is applied only if asked for anyway


class Applied(Struct, frozen=True):
    """What applying a piece of kept work did."""

    merged: list[str]
    marked: list[str]  # the files that now hold conflict markers
    notes: list[str]


class KeptWork:
    """Lists, shows, applies and drops the kept work of one project."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._blobs = BlobStore(paths.data_folder("snapshots"))
        self._folder = paths.data_folder("worktrees")

    async def all(self) -> list[Kept]:
        """Return all kept work. Trees that a crash left without any work in them are removed on the way."""
        kept = []
        for work in all_work(self._folder, self._blobs):
            meta = work.meta or WorktreeMeta()
            files = []
            status = _status(meta)
            try:
                with work.held(), suppress(ZunoError, OSError):  # one that cannot be read is still listed
                    contribution = await work.contribution()
                    files = list(map(shown, contribution.paths))
                    if contribution.is_empty:
                        work.discard()
                        continue
            except InUse:
                status = "running"
            path = printable(str(work.root))
            kept.append(Kept(work.id, status, meta.agent, meta.title, meta.created, meta.session, path, files))
        await sweep(self._folder, self._blobs)
        return kept

    def holds(self, work_id: str) -> bool:
        """Return whether a child's tree is still there, with work that was meant to be merged."""
        meta = Worktree(self._folder / work_id, self._blobs).meta
        return meta is not None and not meta.is_lost

    async def preview(self, work_id: str, masked_for: Settings | None = None) -> Preview:
        """Return what `apply` would merge: as it is, or with the secrets that are known under some settings masked."""
        work = self._find(work_id)
        contribution = await work.contribution()
        changes = [*contribution.changes, *await work.output_changes(contribution)]
        diff = await (masked_diff(changes, work.blobs, masked_for) if masked_for else diff_of(changes, work.blobs))
        doubts = await self._doubts(work, contribution)
        notes = [contribution.obstacle, *doubts, *contribution.left_out()]
        return Preview(diff, [printable(note) for note in notes if note], bool(doubts))

    async def apply(self, work_id: str, settings: Settings, *, markers: bool = False, anyway: bool = False) -> Applied:
        """Merge it into the project and remove it. With `markers`, overlapping lines are marked as Git does it.

        Work is merged only if asked for `anyway` if it is from another branch, puts files back to earlier versions, or
        changes files that were protected from it.
        """
        root = self._paths.worktree
        protected = tuple(map(Path, settings.config.sandbox.protected_paths))
        policy = SandboxPolicy(root=root, home=self._paths.home.resolve(), protected=protected)

        with self._held(work_id) as work:

            async def current() -> Manifest:
                return await Scanner(root, work.blobs, borrows=True).scan({})

            contribution = await work.contribution()
            target = Target(policy, self._paths.cwd, current)
            if contribution.obstacle:
                raise ZunoError(f"Nothing was changed. {contribution.obstacle}\nThe copy is {work.root}.")
            if not anyway and (doubts := " ".join(await self._doubts(work, contribution))):
                raise ZunoError(
                    f"Nothing was changed. {doubts}\n--anyway merges what `zuno work show {work.id}` shows."
                )
            output = await work.output_changes(contribution)
            async with work.blobs.locked():
                merged = await merge_changes(work, contribution.changes, target, markers=markers)
                if merged.conflicts:
                    reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
                    hint = "" if markers else "--markers marks overlapping lines for you to resolve. "
                    raise ZunoError(
                        f"Nothing was changed, as these conflict: {reasons}.\n{hint}The work is in {work.root}."
                    )
                added = await merge_output(work, output, target)
            notes = [*keep_other_output(work, contribution, output, added), *contribution.left_out()]
            work.discard()
        await sweep(work.folder.parent, work.blobs)
        made = [shown(change.path) for change in merged.made]
        return Applied(made, list(map(shown, merged.marked)), list(map(printable, notes)))

    async def drop(self, work_id: str) -> None:
        """Delete a piece of kept work for good."""
        with self._held(work_id) as work:
            work.clear_up(self._paths.worktree)
            work.discard()
        await sweep(work.folder.parent, work.blobs)

    async def _doubts(self, work: Worktree, contribution: Contribution) -> list[str]:
        branch = await wrong_branch(work, contribution, self._paths.worktree)
        return list(filter(None, (contribution.doubt, branch, _breach_of_protection(work, contribution))))

    @contextmanager
    def _held(self, work_id: str) -> Iterator[Worktree]:
        with (work := self._find(work_id)).held():
            yield work

    def _find(self, work_id: str) -> Worktree:
        for work in all_work(self._folder, self._blobs):
            if work_id == work.id:
                return work
        for folder in self._folder.parent.glob("*"):
            for work in all_work(folder, BlobStore(self._blobs.folder.with_name(folder.name))):
                if work_id == work.id:
                    return self._stranded(work)
        raise NotFound(f"There is no kept work {work_id} in this project. `zuno work list` shows what there is.")

    def _stranded(self, work: Worktree) -> Worktree:
        """Return another project's work, able to read this project's repository, provided that its own is gone."""
        for project in Registry.read(self._paths.data).projects:
            if project_key(project) == work.folder.parent.name and not is_gone(project):
                raise Conflict(f"{work.id} belongs to {project}. Start Zuno there, or pass --dir.")
        if repository := Marks.of(self._paths.worktree).common_folder:
            work.blobs.borrow_from(repository)
            relink(work, {}, repository)
        return work


def agents_with_unmerged_work(paths: Paths, overview: Overview) -> list[str]:
    """Return the agent of each isolated child in a team that has ended with its work kept instead of merged."""
    folder = paths.data_folder("worktrees")
    if len(overview.members) <= 1 or not folder.exists():
        return []
    agents = []
    for worktree in all_work(folder, BlobStore(paths.data_folder("snapshots"))):
        meta = worktree.meta
        if not meta or meta.is_output or meta.is_lost:
            continue
        member = overview.members.get(meta.session)
        if member and member.job and not member.is_working:
            agents.append(meta.agent)
    return agents


def _breach_of_protection(work: Worktree, contribution: Contribution) -> str:
    """Name the protected files that the work changes, if any. A kill can keep them from being put back."""
    protected = FileSet((work.meta or WorktreeMeta()).protect)
    changed = [shown(change.path) for change in contribution.changes if protected.covers(os.fsdecode(change.path))]
    return f"It changes files that were protected from it: {listing(changed)}." if changed else ""


def _status(meta: WorktreeMeta) -> str:
    if meta.is_output:
        return "output"
    if meta.is_lost:
        return "lost"
    if meta.conflicted:
        return "conflict"
    return "half-merged" if meta.merging else "unmerged"
